#include "infer/scoring.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <unordered_map>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "data/known_scores.h"
#include "data/sampler.h"
#include "data/score_cache.h"
#include "device/memory.h"

namespace prefopt {
namespace {

/// Calls `work` with a batch, or with its halves where that runs out of memory. Returns whether it ran whole.
bool run_in_pieces(const Scorer& scorer, BatchView batch, const std::function<void(BatchView)>& work) {
  if (batch.size() == 1) work(batch);
  if (batch.size() == 1 || fits_in_memory([&] { work(batch); })) return true;
  if (!scorer.hides_data) warn("scoring ran out of memory, and goes on in smaller pieces");
  run_in_pieces(scorer, batch.first(batch.size() / 2), work);
  run_in_pieces(scorer, batch.subspan(batch.size() / 2), work);
  return false;
}

/// The same for each of this rank's micro-batches.
bool run_share(const Scorer& scorer, const std::vector<Batch>& shares,
               const std::function<void(BatchView)>& work) {
  bool ran_whole = true;
  for (const BatchView batch : scorer.collator.cut(shares[scorer.group.rank()]))
    ran_whole &= run_in_pieces(scorer, batch, work);
  return ran_whole;
}

/// Tells `take` of every rank's values. `own` has one for each example of this rank's share.
void share_out(Group& group, const Json& own, const std::vector<Batch>& shares,
               const std::function<void(Example&, const Json&)>& take) {
  const std::vector<Json> all = group.gather(own);
  for (size_t rank = 0; rank < shares.size(); ++rank) {
    for (size_t index = 0; Example* example : shares[rank]) take(*example, all[rank].at(index++));
  }
}

/// An object for each example of these micro-batches, with its loss and then its metrics.
Json by_example(const std::vector<Losses>& batches) {
  Json examples = Json::array();
  for (const Losses& losses : batches) {
    std::vector<at::Tensor> columns{losses.loss};
    for (const auto& metric : losses.metrics) columns.push_back(metric.second.to(at::kDouble));
    const at::Tensor table = at::stack(columns, 1).cpu();
    const double* value = table.data_ptr<double>();
    for (int64_t row = 0; row < table.size(0); ++row) {
      Json& example = examples.emplace_back(Json{{"loss", *value++}});
      for (const auto& metric : losses.metrics) example[metric.first] = *value++;
    }
  }
  return examples;
}

/// Takes the scores of all of this rank's micro-batches, so that the host waits for the device once.
void record_reference(Group& group, const std::vector<at::Tensor>& parts, const std::vector<Batch>& shares) {
  Json own = Json::array();
  if (!parts.empty()) {
    const at::Tensor scores = at::cat(parts).cpu();
    for (int64_t index = 0; index < scores.size(0); ++index) {
      const double* row = scores.data_ptr<double>() + index * scores.size(1);
      own.push_back(std::vector(row + 1, row + scores.size(1)));
    }
  }
  share_out(group, own, shares,
            [](Example& example, const Json& logps) { logps.get_to(example.reference_logps); });
}

/// Returns whether this rank's micro-batches ran whole.
bool score_round(const Scorer& scorer, BatchView round) {
  const std::vector<Batch> shares = scorer.collator.deal(round);
  std::vector<at::Tensor> scores;
  const bool ran_whole = run_share(scorer, shares, [&](BatchView batch) {
    scores.push_back(scorer.decoder.score(bare_tensors(scorer.collator, batch, scorer.decoder.device())));
  });
  record_reference(scorer.group, scores, shares);
  return ran_whole;
}

/// The same, running only the texts that are not known.
bool score_news(const Scorer& scorer, BatchView round, KnownScores& known) {
  std::vector<Example> unknown = known.unknown_in(round);
  const bool ran_whole = unknown.empty() || score_round(scorer, batch_of(unknown));
  for (const Example& example : unknown) known.learn(example);
  for (Example* example : round) known.fill(*example);
  return ran_whole;
}

bool is_scored(const Example* example) { return !example->reference_logps.empty(); }

/// Returns whether this rank's micro-batches ran whole.
bool score_rounds(const Scorer& scorer, std::span<const Batch> rounds, BatchView all) {
  int64_t done = std::ranges::count_if(all, is_scored);
  std::optional<Progress> progress;
  if (!scorer.hides_data)
    progress.emplace("scoring the reference", std::ssize(all), Progress::Unit::count, done);
  KnownScores known;
  bool ran_whole = true;
  for (const Batch& round : rounds) {
    Batch left = round;
    std::erase_if(left, is_scored);
    const bool skips_repeats = scorer.collator.share_prefix && &round != rounds.data();
    if (!left.empty())
      ran_whole &= skips_repeats ? score_news(scorer, left, known) : score_round(scorer, left);
    for (const Example* example : round) known.learn(*example);
    if (left.empty()) continue;
    if (progress) progress->advance_to(done += std::ssize(left));
    scorer.after_round();
  }
  return ran_whole;
}

bool take_from_cache(Group& group, const std::string& key, BatchView examples) {
  const auto found = group.leads() ? find_cached_scores(key) : std::nullopt;
  const auto scores = group.from_leader(found.value_or(std::vector<double>())).get<std::vector<double>>();
  const size_t answers = examples.front()->answers.size();
  if (scores.size() != examples.size() * answers) return false;
  for (size_t index = 0; Example* example : examples) {
    const auto row = std::span(scores).subspan(answers * index++, answers);
    example->reference_logps.assign(row.begin(), row.end());
  }
  notice(fmt::format("the reference's scores of {} rows are cached", examples.size()));
  return true;
}

}  // namespace

std::vector<Batch> Scorer::rounds_of(BatchView examples) const {
  // Enough that no rank idles and a small step does not make for short streams.
  return cut_into_rounds(
      collator.arrange(examples),
      round_up(std::max(collator.limits.effective, 8 * int64_t{group.size()}), group.size()));
}

void Scorer::score_reference(std::span<const Batch> rounds) const {
  Batch all;
  for (const Batch& round : rounds) all.insert(all.end(), round.begin(), round.end());
  if (std::ranges::all_of(all, is_scored)) return;
  // A checkpoint's scores may be another machine's.
  const bool caches = !cache_identity.empty() && std::ranges::none_of(all, is_scored);
  const std::string key = caches && group.leads() ? score_cache_key(cache_identity, rounds) : "";
  if (caches && take_from_cache(group, key, all)) return;
  const bool ran_whole = score_rounds(*this, rounds, all);
  if (!caches || std::ranges::count(group.gather(ran_whole), Json(false)) > 0 || !group.leads()) return;
  std::vector<double> scores;
  for (const Example* example : all) std::ranges::copy(example->reference_logps, std::back_inserter(scores));
  if (std::ranges::all_of(scores, [](double score) { return std::isfinite(score); }))
    cache_scores(key, scores);
}

std::vector<Json> Scorer::evaluate(const Objective& objective, BatchView examples, bool is_reference) const {
  const std::vector<Batch> rounds = rounds_of(examples);
  // Then the reference's scores, which may be cached, are all that the objective reads.
  const bool is_known = is_reference && !collator.score_prompt;
  if (is_known) score_reference(rounds);
  Progress progress("evaluating", std::ssize(examples));
  std::unordered_map<const Example*, Json> results;
  for (const Batch& round : rounds) {
    const std::vector<Batch> shares = collator.deal(round);
    std::vector<at::Tensor> scores;
    std::vector<Losses> losses;
    run_share(*this, shares, [&](BatchView batch) {
      const StreamTensors stream = bare_tensors(collator, batch, decoder.device());
      const at::Tensor table = is_known ? stream.references : decoder.score(stream);
      if (is_reference && !is_known) stream.references.copy_(table);
      losses.push_back(objective.evaluate(table, stream));
      scores.push_back(table);
    });
    if (is_reference && !is_known) record_reference(group, scores, shares);
    share_out(group, by_example(losses), shares,
              [&](Example& example, const Json& values) { results[&example] = values; });
    progress.advance_to(std::ssize(results));
    if (results.size() < examples.size() && !is_known) after_round();
  }
  std::vector<Json> in_order;
  for (const Example* example : examples) in_order.push_back(std::move(results.at(example)));
  return in_order;
}

}  // namespace prefopt
