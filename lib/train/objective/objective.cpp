#include "train/objective/objective.h"

#include "model/device/profile.h"
#include "train/objective/distillation.h"
#include "train/objective/kto.h"
#include "train/objective/policy_gradient.h"

namespace prefopt {
namespace {

/// Applies `work` to each tensor of a Scored. `work` also gets the value for an absent answer.
template <class Work>
Scored transformed(const Scored& scored, const Work& work) {
  return {work(scored.sum, 0), work(scored.tokens, 1), work(scored.reference, 0)};
}

/// Every ordered pair of each example's answers. Those that do not count get harmless values, so that they
/// cannot spoil a gradient.
Scores as_pairs(const Scored& table, const StreamTensors& stream) {
  const at::Tensor labels = stream.labels.slice(1, 1);
  const at::Tensor is_better = labels.unsqueeze(2).gt(labels.unsqueeze(1));
  const auto side = [&](int64_t other_dimension) {
    return transformed(table, [&](const at::Tensor& values, double absent) {
      return values.slice(1, 1).unsqueeze(other_dimension).where(is_better, absent);
    });
  };
  const Scored prompt = transformed(table, [](const at::Tensor& values, double /*absent*/) {
    return values.select(1, 0).view({-1, 1, 1});
  });
  return {prompt, side(2), side(1), is_better, stream.margins.view({-1, 1, 1})};
}

Scores as_singles(const Scored& table, const StreamTensors& stream) {
  const at::Tensor label = stream.labels.select(1, 1);
  const auto column = [&](int64_t index) {
    return transformed(table, [&](const at::Tensor& values, double absent) {
      return values.select(1, index).masked_fill(label.isnan(), absent);
    });
  };
  return {.prompt = column(0), .chosen = column(1), .is_better = label.gt(0), .baseline = stream.baselines};
}

}  // namespace

Objective::Objective(const ObjectiveConfig& config, int64_t max_tokens)
    : algorithm_(find_algorithm(config.algo)),
      loss_(kObjectives.at(objective_index(config.algo)).loss),
      config_(config),
      sft_weight_(is_sft(config) ? 0 : config.sft_weight),
      scores_prompt_(config.prompt_loss.value_or(algorithm_.prompt_loss)),
      max_tokens_(max_tokens) {}

void Objective::check_step_size(int64_t step_size) const {
  if (!algorithm_.has_kl_baseline || step_size >= 2) return;
  throw InputError(
      "objective.algo kto sets each row against another of its step; raise "
      "training.effective_batch_size, or set objective.algo to apo_zero_unpaired");
}

void Objective::add_held_out_texts(Dataset& data) const {
  if (algorithm_.has_kl_baseline)
    data.eval_mismatches = make_mismatches(std::array{batch_of(data.eval)}, data.max_length);
}

void Objective::add_training_texts(Dataset& data, EpochSampler& sampler) const {
  // A row keeps its partner of the first epoch, so that the reference can score all mismatches in advance.
  if (algorithm_.has_kl_baseline)
    data.train_mismatches = make_mismatches(sampler.first_uses(0, INT64_MAX), data.max_length);
}

void Objective::prepare(BatchView step, const ScoreFunction& score) const {
  if (algorithm_.has_kl_baseline) set_kl_baseline(step, score);
}

int64_t Objective::divisor(BatchView step) const {
  if (algorithm_.divisor == Algorithm::Divisor::examples && !averages_over_tokens(config_))
    return std::ssize(step);
  int64_t count = scored_tokens(step);
  for (const Example* example : scores_prompt_ ? step : BatchView()) count += std::ssize(example->prompt) - 1;
  return count;
}

Batch Objective::with_gradient(Batch step) const {
  if (algorithm_.is_policy_gradient && (config_.algo == Algo::rloo || beta() == 0))
    std::erase_if(step, [](const Example* episode) { return episode->answers[0].columns[0].advantage == 0; });
  return step;
}

Losses Objective::loss(const TokenScores& scores) const {
  if (has_teacher()) return distillation_loss(scores);
  return algorithm_.is_policy_gradient ? policy_gradient_loss(scores, config_, max_tokens_)
                                       : loss_of_sums(scores.sums(), scores.stream);
}

void Objective::weigh_rows_alone(const StreamTensors& stream) const {
  if (algorithm_.divisor == Algorithm::Divisor::scored_tokens) stream.weights.div_(stream.counts.sum(1));
}

Losses Objective::loss_of_sums(const at::Tensor& sums, const StreamTensors& stream) const {
  // The parts of an answer add up.
  const Scored table =
      transformed({sums, stream.counts, stream.references}, [&](const at::Tensor& parts, double /*absent*/) {
        return parts.new_zeros(parts.sizes()).scatter_add(1, stream.owners, parts);
      });
  const bool ranks = algorithm_.needs == Needs::ranking;
  const Scores entries = ranks ? as_pairs(table, stream) : as_singles(table, stream);
  Losses losses = loss_(entries, {beta_of(config_), config_});

  // A list counts as one row, with the mean of its untied pairs.
  const at::Tensor pairs = ranks ? entries.is_better.sum({1, 2}).clamp_min(1) : at::Tensor();
  const auto by_example = [&](const at::Tensor& values) {
    return values.dim() == 1 ? values
                             : values.to(at::kDouble).where(entries.is_better, 0).sum({1, 2}).div(pairs);
  };
  losses.loss = by_example(losses.loss);
  if (algorithm_.needs != Needs::best_answer && (algorithm_.has_nll || sft_weight_ > 0)) {
    const at::Tensor nll = by_example(entries.nll());
    if (sft_weight_ > 0)
      losses.loss = losses.loss.add(ranks ? nll : nll.where(entries.is_better, 0), sft_weight_);
    losses.metrics.push_back({"nll_loss", nll, ranks ? at::Tensor() : entries.is_better});
  }
  if (algorithm_.has_kl_baseline) losses.metrics.push_back({"kl", stream.baselines});
  for (Metric& metric : losses.metrics) metric.values = by_example(metric.values.detach());
  losses.loss = losses.loss.mul(stream.row_weights);
  return losses;
}

Objective::Result Objective::differentiate(const at::Tensor& predictions, const StreamTensors& stream) const {
  const Phase phase("loss");
  const at::Tensor leaf = predictions.detach().requires_grad_();
  Losses losses = loss({leaf, stream});
  losses.loss.backward(stream.weights);
  return {std::move(losses), leaf.grad()};
}

}  // namespace prefopt
