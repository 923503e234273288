#include "objective/losses.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/log_sigmoid.h>

namespace prefopt {
namespace {

/// The cross-entropy of "chosen wins" at these logits, with a label that is wrong with probability
/// `smoothing`.
at::Tensor preference_loss(const at::Tensor& logits, double smoothing) {
  return -(1 - smoothing) * at::log_sigmoid(logits) - smoothing * at::log_sigmoid(-logits);
}

/// log(p / (1 - p)) from log p. Float32 rounds the log of a sure answer to 0, whose odds would be infinite.
at::Tensor log_odds(const at::Tensor& log_p) { return log_p - (-log_p.clamp_max(-1e-7).expm1()).log(); }

Losses with_rewards(const at::Tensor& loss, const Scores& scores, const at::Tensor& chosen,
                    const at::Tensor& rejected) {
  return {loss,
          {{"rewards/chosen", chosen},
           {"rewards/rejected", rejected},
           {"rewards/accuracies", chosen > rejected},
           {"rewards/margins", chosen - rejected},
           {"preference_accuracy", scores.chosen.mean() > scores.rejected.mean()}}};
}

}  // namespace

Losses dpo_loss(const Scores& scores, const LossSettings& settings) {
  const at::Tensor chosen = settings.beta * scores.chosen.log_ratio();
  const at::Tensor rejected = settings.beta * scores.rejected.log_ratio();
  Losses losses =
      with_rewards(preference_loss(chosen - rejected, settings.label_smoothing), scores, chosen, rejected);
  losses.metrics.insert(losses.metrics.end(),
                        {{"logps/chosen", scores.chosen.sum}, {"logps/rejected", scores.rejected.sum}});
  return losses;
}

Losses orpo_loss(const Scores& scores, const LossSettings& settings) {
  const at::Tensor chosen = scores.chosen.mean();
  const at::Tensor rejected = scores.rejected.mean();
  const at::Tensor nll =
      -(scores.prompt.sum + scores.chosen.sum) / (scores.prompt.tokens + scores.chosen.tokens);
  const at::Tensor odds = log_odds(chosen) - log_odds(rejected);
  const double lambda = settings.orpo_lambda;
  Losses losses = with_rewards(nll + lambda * preference_loss(odds, settings.label_smoothing), scores,
                               lambda * chosen, lambda * rejected);
  losses.metrics.insert(losses.metrics.end(), {{"logps/chosen", chosen},
                                               {"logps/rejected", rejected},
                                               {"nll_loss", nll},
                                               {"log_odds_ratio", at::log_sigmoid(odds)}});
  return losses;
}

Losses sft_loss(const Scores& scores, const LossSettings& /*settings*/) {
  return {-(scores.prompt.sum + scores.chosen.sum), {{"logps/chosen", scores.chosen.sum}}};
}

}  // namespace prefopt
