#include "train/objective/held_out.h"

namespace prefopt {

std::vector<Json> evaluate_scores(const Objective& objective, BatchView examples,
                                  std::span<const ExampleScores> scores) {
  // The loss has an entry for each pair of an example's answers.
  int64_t answers = 1;
  for (const Example* example : examples) answers = std::max(answers, std::ssize(example->answers));
  const int64_t at_once = std::clamp<int64_t>((1 << 16) / (answers * answers), 1, 64);
  const Collator collator = objective.collator();
  std::vector<Json> results;
  for (const Batch& batch : cut_into_batches(examples, at_once)) {
    const StreamTensors stream = unpadded_tensors(collator, batch, at::kCPU);
    const at::Tensor table = stream.counts.new_zeros(stream.counts.sizes());
    for (size_t index = results.size(); const at::Tensor& row : table.unbind())
      std::ranges::copy(scores[index++], row.data_ptr<double>());
    const Losses losses = objective.loss_of_sums(table, stream);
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

std::vector<Json> evaluate_examples(const Objective& objective, BatchView examples, Scorer& scorer) {
  if (objective.has_teacher()) {
    std::vector<Json> results;
    for (const ExampleScores& sums : scorer.score_all(examples, Scorer::Unit::figures)) {
      const Example& example = *examples[results.size()];
      const auto tokens = static_cast<double>(scored_tokens(example.answers));
      results.push_back({{"loss", sums[0] * example.facts.weight},
                         {"kl", sums[1] / tokens},
                         {"agreement", sums[2] / tokens},
                         {"length", tokens}});
    }
    return results;
  }
  const std::vector<ExampleScores> scores = scorer.score_all(examples);
  objective.prepare(examples, [&](BatchView texts) { return scorer.score_all(texts); });
  return evaluate_scores(objective, examples, scores);
}

}  // namespace prefopt
