#include "objective/objective.h"

#include <map>

#include "data/stream.h"
#include "device/profile.h"

namespace prefopt {
namespace {

LossFunction* loss_named(std::string_view name) {
  const std::map<std::string_view, LossFunction*> losses{
      {"dpo", dpo_loss},           {"orpo", orpo_loss},        {"sft", sft_loss},
      {"robust", robust_loss},     {"hinge", hinge_loss},      {"ipo", ipo_loss},
      {"dpo_norm", dpo_norm_loss}, {"simpo", simpo_loss},      {"cpo", cpo_loss},
      {"apo_zero", apo_zero_loss}, {"apo_down", apo_down_loss}};
  return losses.at(name);
}

}  // namespace

Objective::Objective(const ObjectiveConfig& config)
    : algorithm_(find_algorithm(config.algo)),
      loss_(loss_named(config.algo)),
      settings_{beta_of(config), config.label_smoothing, config.orpo_lambda, config.simpo_gamma},
      sft_weight_(config.needs_pairs() ? config.sft_weight : 0),
      on_pairs_(config.needs_pairs()),
      scores_prompt_(config.prompt_loss.value_or(algorithm_.prompt_loss)) {}

Json Objective::derived() const {
  return {{"beta", settings_.beta > 0 ? Json(settings_.beta) : Json()}, {"prompt_loss", scores_prompt_}};
}

int64_t Objective::divisor(BatchView step) const {
  return on_pairs_ ? std::ssize(step)
                   : Collator{.share_prefix = false, .score_prompt = scores_prompt_}.measure(step).scored;
}

void Objective::weigh_rows_alone(const StreamTensors& stream) const {
  if (!on_pairs_) stream.weights.div_(stream.counts.sum(1));
}

Losses Objective::evaluate(const at::Tensor& scores, const StreamTensors& stream) const {
  const auto column = [&](int64_t index) -> Scored {
    if (index >= scores.size(1)) return {};
    return {scores.select(1, index), stream.counts.select(1, index), stream.references.select(1, index)};
  };
  const Scores table{column(0), column(1), column(2)};
  Losses losses = loss_(table, settings_);
  if (sft_weight_ > 0) losses.loss = losses.loss.add(table.nll(), sft_weight_);
  if (on_pairs_ && (algorithm_.has_nll || sft_weight_ > 0))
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
