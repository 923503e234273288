#include "objective/objective.h"

#include "device/profile.h"

namespace prefopt {

Objective::Objective(const ObjectiveConfig& config)
    : algorithm_(find_algorithm(config.algo)),
      loss_(kObjectives.at(objective_index(config.algo)).loss),
      settings_{beta_of(config), config.label_smoothing, config.orpo_lambda, config.simpo_gamma},
      sft_weight_(needs_pairs(config) ? config.sft_weight : 0),
      scores_prompt_(config.prompt_loss.value_or(algorithm_.prompt_loss)) {}

Json Objective::derived() const {
  return {{"beta", settings_.beta > 0 ? Json(settings_.beta) : Json()}, {"prompt_loss", scores_prompt_}};
}

int64_t Objective::divisor(BatchView step) const {
  return algorithm_.divisor == Algorithm::Divisor::examples
             ? std::ssize(step)
             : Collator{.share_prefix = false, .score_prompt = scores_prompt_}.measure(step).scored;
}

void Objective::weigh_rows_alone(const StreamTensors& stream) const {
  if (algorithm_.divisor == Algorithm::Divisor::scored_tokens) stream.weights.div_(stream.counts.sum(1));
}

Losses Objective::evaluate(const at::Tensor& scores, const StreamTensors& stream) const {
  const auto column = [&](int64_t index) -> Scored {
    return {scores.select(1, index), stream.counts.select(1, index), stream.references.select(1, index)};
  };
  Scores table{column(0), {}};
  for (int64_t index = 1; index < scores.size(1); ++index) table.answers.push_back(column(index));
  Losses losses = loss_(table, settings_);
  if (sft_weight_ > 0) losses.loss = losses.loss.add(table.nll(), sft_weight_);
  if (algorithm_.answers > 1 && (algorithm_.has_nll || sft_weight_ > 0))
    losses.metrics.emplace_back("nll_loss", table.nll());
  return losses;
}

Objective::Result Objective::differentiate(const at::Tensor& scores, const StreamTensors& stream) const {
  const Phase phase("loss");
  const at::Tensor leaf = scores.detach().requires_grad_();
  Losses losses = evaluate(leaf, stream);
  losses.loss.backward(stream.weights);
  return {std::move(losses), leaf.grad()};
}

}  // namespace prefopt
