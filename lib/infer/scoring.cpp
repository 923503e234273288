#include "infer/scoring.h"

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
  decoder_.serve_other_ranks();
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

double kl_baseline(BatchView mismatches, std::span<const ExampleScores> scores) {
  double sum = 0;
  for (size_t index = 0; index < mismatches.size(); ++index) {
    for (size_t part = 0; const double reference : mismatches[index]->reference_logps)
      sum += scores[index][++part] - reference;
  }
  return mismatches.empty() ? 0 : std::max(sum / static_cast<double>(mismatches.size()), 0.0);
}

std::vector<Json> evaluate_scores(const Objective& objective, BatchView examples,
                                  std::span<const ExampleScores> scores, double baseline) {
  // The loss has an entry for each pair of an example's answers.
  int64_t answers = 1;
  for (const Example* example : examples) answers = std::max(answers, std::ssize(example->answers));
  const int64_t at_once = std::clamp<int64_t>((1 << 16) / (answers * answers), 1, 64);
  const Collator collator{.score_prompt = objective.scores_prompt(),
                          .reads_reward = objective.trains_reward_model()};
  std::vector<Json> results;
  for (const Batch& batch : cut_into_rounds(examples, at_once)) {
    const StreamTensors stream = unpadded_tensors(collator, batch, at::kCPU);
    stream.baseline.fill_(baseline);
    const at::Tensor table = stream.counts.new_zeros(stream.counts.sizes());
    for (size_t index = results.size(); const at::Tensor& row : table.unbind())
      std::ranges::copy(scores[index++], row.data_ptr<double>());
    const Losses losses = objective.evaluate(table, stream);
    const auto first = static_cast<ptrdiff_t>(results.size());
    results.resize(results.size() + batch.size());
    const auto add = [&](const Metric& metric) {
      const at::Tensor values = metric.values.to(at::kDouble).contiguous();
      for (ptrdiff_t index = 0; index < std::ssize(batch); ++index) {
        if (!metric.applies.defined() || metric.applies.data_ptr<bool>()[index])
          results[first + index][metric.name] = values.data_ptr<double>()[index];
      }
    };
    add({"loss", losses.loss});
    std::ranges::for_each(losses.metrics, add);
  }
  return results;
}

}  // namespace prefopt
