#include "train/reference.h"

#include <algorithm>
#include <cmath>

#include "base/console/progress.h"
#include "model/device/profile.h"
#include "train/known_scores.h"
#include "train/objective/kto.h"
#include "train/score_cache.h"

namespace prefopt {
namespace {

bool is_scored(const Example* example) { return !example->reference_logps.empty(); }

void record(BatchView examples, std::span<const ExampleScores> scores) {
  for (size_t index = 0; Example* example : examples) {
    const ExampleScores& own = scores[index++];
    example->reference_logps.assign(own.begin() + 1, own.end());
  }
}

/// Adds their examples' mismatches to the batches, since they share prompts. The first batch's mismatches get
/// a batch of their own, so that the first batch runs exactly as the first step will.
std::vector<Batch> with_mismatches(std::span<const Batch> batches) {
  std::vector<Batch> all;
  for (const Batch& batch : batches) {
    const Batch mismatches = mismatches_of(batch);
    all.push_back(batch);
    if (all.size() == 1 && !mismatches.empty()) all.emplace_back();
    all.back().insert(all.back().end(), mismatches.begin(), mismatches.end());
  }
  return all;
}

/// Scores a batch, running only the texts that are not known.
void score_new_texts(Scorer& scorer, BatchView batch, KnownScores& known) {
  std::vector<Example> unknown = known.unknown_in(batch);
  if (const Batch texts = batch_of(unknown); !texts.empty()) record(texts, scorer.score_batch(texts));
  for (const Example& example : unknown) known.learn(example);
  for (Example* example : batch) known.fill(*example);
}

void score_batches(Scorer& scorer, std::span<const Batch> batches, BatchView all,
                   const std::function<void()>& after_batch) {
  int64_t done = std::ranges::count_if(all, is_scored);
  Progress progress("scoring the reference", std::ssize(all), Progress::Unit::count, done);
  const bool shares = scorer.collator().share_prefix;
  KnownScores known;
  for (const Batch& batch : batches) {
    Batch left = batch;
    std::erase_if(left, is_scored);
    if (shares && &batch != batches.data()) {
      score_new_texts(scorer, left, known);
    } else if (!left.empty()) {
      record(left, scorer.score_batch(left));
    }
    if (shares) std::ranges::for_each(batch, [&](const Example* example) { known.learn(*example); });
    if (left.empty()) continue;
    progress.advance_to(done += std::ssize(left));
    after_batch ? after_batch() : scorer.pause();
  }
}

bool take_from_cache(Group& group, const std::string& key, BatchView examples) {
  const auto found = group.leads() ? find_cached_scores(key) : std::nullopt;
  const std::vector<double> scores = group.broadcast(found.value_or(std::vector<double>()));
  size_t answers = 0;
  for (const Example* example : examples) answers += example->answers.size();
  if (scores.size() != answers) return false;
  for (auto next = scores.begin(); Example* example : examples) {
    example->reference_logps.assign(next, next + std::ssize(example->answers));
    next += std::ssize(example->answers);
  }
  notice(fmt::format("the reference's scores of {} are cached", counted(std::ssize(examples), "row")));
  return true;
}

}  // namespace

void Reference::score(Model& model, std::span<const Batch> own_batches,
                      const std::function<void()>& after_batch) {
  const std::vector<Batch> batches = with_mismatches(own_batches);
  auto& [scorer, identity] = model;
  Group& group = scorer.group();
  Batch all;
  for (const Batch& batch : batches) all.insert(all.end(), batch.begin(), batch.end());
  if (std::ranges::all_of(all, is_scored)) return;
  // A checkpoint's scores may be another machine's, so a pass that has any is not cached.
  const bool caches = !identity.empty() && std::ranges::none_of(all, is_scored);
  const std::string key = caches && group.leads() ? score_cache_key(identity, batches) : "";
  if (caches && take_from_cache(group, key, all)) return;
  const int64_t splits = scorer.splits();
  score_batches(scorer, batches, all, after_batch);
  if (!caches || std::ranges::max(group.all_gather(scorer.splits() - splits)) > 0 || !group.leads()) return;
  std::vector<double> scores;
  for (const Example* example : all) std::ranges::copy(example->reference_logps, std::back_inserter(scores));
  if (std::ranges::all_of(scores, [](double score) { return std::isfinite(score); }))
    cache_scores(key, scores);
}

void Reference::score_with(Model model, When when) {
  if (when == When::at_start) {
    starting_policy_.emplace(std::move(model));
    return;
  }
  model.scorer.group().defer_stops();
  score_held_out(model);
  score_training(model);
}

std::optional<std::vector<ExampleScores>> Reference::scores_of_starting_policy() {
  if (!starting_policy_) return std::nullopt;
  const Batch examples = batch_of(data_.eval);
  std::vector<ExampleScores> scores;
  if (Scorer& scorer = starting_policy_->scorer; scorer.collator().score_prompt) {
    // The cache has no scores of prompts.
    record(examples, scores = scorer.score_all(examples));
    score_held_out(*starting_policy_);
    return scores;
  }
  score_held_out(*starting_policy_);
  for (const Example* example : examples)
    std::ranges::copy(example->reference_logps, std::back_inserter(scores.emplace_back(1, 0.0)));
  return scores;
}

void Reference::on_start() {
  if (starting_policy_) score_training(*starting_policy_);
  starting_policy_.reset();
}

void Reference::score_held_out(Model& model) { score(model, model.scorer.batches_of(batch_of(data_.eval))); }

void Reference::score_training(Model& model) {
  const Phase phase("reference");
  Stopwatch stopwatch;
  const WithheldLog withheld(data_.hides_data);
  if (data_.hides_data) public_notice("scoring the reference");
  const std::vector<Batch> batches = sampler_.first_uses(state_.step, last_step_);
  // The count of a private run's batches is secret, so it shows the same lines however many there are.
  const int64_t lines = data_.hides_data ? std::min<int64_t>((last_step_ - state_.step) / 10, 100) : 0;
  int64_t shown = 0;
  const auto account_for = [&](int64_t lines_due) {
    while (shown < lines_due) public_notice(fmt::format("scoring the reference {}%", 100 * ++shown / lines));
    state_.reference_seconds += std::exchange(stopwatch, {}).seconds();
  };
  int64_t done = 0;
  score(model, batches, [&] {
    account_for(lines * ++done / std::ssize(batches));
    model.scorer.pause();
    stopwatch = {};
  });
  account_for(lines);
}

}  // namespace prefopt
