#include "infer/scoring.h"

#include <ATen/ops/cat.h>

#include <cmath>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "data/known_scores.h"
#include "data/sampler.h"
#include "data/score_cache.h"
#include "device/memory.h"
#include "objective/tally.h"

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
  const std::vector<Json> all = group.gather(own);
  for (size_t rank = 0; rank < shares.size(); ++rank) {
    for (size_t index = 0; Example* example : shares[rank])
      all[rank].at(index++).get_to(example->reference_logps);
  }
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

Json Scorer::evaluate(const Objective& objective, BatchView examples, bool is_reference) const {
  const std::vector<Batch> rounds = rounds_of(examples);
  // Then the reference's scores, which may be cached, are all that the objective reads.
  const bool is_known = is_reference && !collator.score_prompt;
  if (is_known) score_reference(rounds);
  Progress progress("evaluating", std::ssize(examples));
  const double weight = ratio(1, objective.divisor(examples));
  Tally tally(decoder.device());
  int64_t done = 0;
  for (const Batch& round : rounds) {
    const std::vector<Batch> shares = collator.deal(round);
    std::vector<at::Tensor> scores;
    run_share(*this, shares, [&](BatchView batch) {
      const StreamTensors stream = bare_tensors(collator, batch, decoder.device(), weight);
      const at::Tensor table = is_known ? stream.references : decoder.score(stream);
      if (is_reference && !is_known) stream.references.copy_(table);
      tally.add(objective.evaluate(table, stream), stream.weights);
      scores.push_back(table);
    });
    if (is_reference && !is_known) record_reference(group, scores, shares);
    progress.advance_to(done += std::ssize(round));
    if (done < std::ssize(examples) && !is_known) after_round();
  }
  group.sum(tally.sums());
  return tally.take(std::ssize(examples));
}

}  // namespace prefopt
