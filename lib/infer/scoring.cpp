#include "infer/scoring.h"

#include <ATen/ops/stack.h>

#include <unordered_map>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "batch/sampler.h"
#include "device/memory.h"

namespace prefopt {
namespace {

using ScoresByExample = std::unordered_map<const Example*, ExampleScores>;

void remember(ScoresByExample& known, BatchView examples, std::vector<ExampleScores> scores) {
  for (size_t index = 0; const Example* example : examples) known[example] = std::move(scores.at(index++));
}

std::vector<ExampleScores> in_order_of(BatchView examples, const ScoresByExample& known) {
  std::vector<ExampleScores> scores;
  for (const Example* example : examples) scores.push_back(known.at(example));
  return scores;
}

}  // namespace

std::vector<Batch> Scorer::rounds_of(BatchView examples) const {
  // Enough that no rank idles, and that a small step does not make for short streams.
  const int64_t size = std::max(collator_.limits.effective, 8 * int64_t{group_.size()});
  return cut_into_rounds(collator_.arrange(examples), round_up(size, group_.size()));
}

void Scorer::score_batch(BatchView batch, std::vector<at::Tensor>& tables) {
  const auto score = [&] {
    tables.push_back(decoder_.score(unpadded_tensors(collator_, batch, decoder_.device())));
  };
  if (batch.size() == 1) score();
  if (batch.size() == 1 || fits_in_memory(score)) return;
  warn("scoring ran out of memory, and goes on in smaller pieces");
  ++splits_;
  score_batch(batch.first(batch.size() / 2), tables);
  score_batch(batch.subspan(batch.size() / 2), tables);
}

std::vector<ExampleScores> Scorer::score_share(BatchView share) {
  // All micro-batches are queued before the host waits for the first.
  std::vector<at::Tensor> tables;
  for (const BatchView batch : collator_.cut(share)) score_batch(batch, tables);
  std::vector<ExampleScores> scores;
  for (const at::Tensor& table : tables) {
    for (const at::Tensor& row : table.cpu().unbind()) {
      const size_t count = 1 + share[scores.size()]->answers.size();
      scores.emplace_back(row.data_ptr<double>(), row.data_ptr<double>() + count);
    }
  }
  return scores;
}

std::vector<ExampleScores> Scorer::score_round(BatchView round) {
  const std::vector<Batch> shares = collator_.balance(round);
  ScoresByExample known;
  for (size_t rank = 0; auto& scores : group_.all_gather(score_share(shares[group_.rank()])))
    remember(known, shares[rank++], std::move(scores));
  return in_order_of(round, known);
}

std::vector<ExampleScores> Scorer::score_all(BatchView examples) {
  Progress progress("evaluating", std::ssize(examples));
  ScoresByExample known;
  for (const Batch& round : rounds_of(examples)) {
    if (!known.empty()) pause();
    remember(known, round, score_round(round));
    progress.advance_to(std::ssize(known));
  }
  return in_order_of(examples, known);
}

std::vector<Json> evaluate_scores(const Objective& objective, BatchView examples,
                                  std::span<const ExampleScores> scores) {
  constexpr int64_t kExamplesAtOnce = 64;
  std::vector<Json> results;
  for (const Batch& batch : cut_into_rounds(examples, kExamplesAtOnce)) {
    const StreamTensors stream =
        unpadded_tensors({.score_prompt = objective.scores_prompt()}, batch, at::kCPU);
    const at::Tensor table = stream.counts.new_zeros(stream.counts.sizes());
    for (size_t index = results.size(); const at::Tensor& row : table.unbind())
      std::ranges::copy(scores[index++], row.data_ptr<double>());
    const Losses losses = objective.evaluate(table, stream);
    std::vector<at::Tensor> columns{losses.loss};
    for (const auto& metric : losses.metrics) columns.push_back(metric.second.to(at::kDouble));
    for (const at::Tensor& row : at::stack(columns, 1).unbind()) {
      const double* value = row.data_ptr<double>();
      Json& result = results.emplace_back(Json{{"loss", *value++}});
      for (const auto& metric : losses.metrics) result[metric.first] = *value++;
    }
  }
  return results;
}

}  // namespace prefopt
