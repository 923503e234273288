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

/// A value for each side of each pair.
struct Sides {
  at::Tensor chosen;
  at::Tensor rejected;

  [[nodiscard]] at::Tensor margin() const { return chosen - rejected; }
  [[nodiscard]] Sides times(double factor) const { return {factor * chosen, factor * rejected}; }
};

Sides sums(const Scores& scores) { return {scores.chosen().sum, scores.rejected().sum}; }
Sides means(const Scores& scores) { return {scores.chosen().mean(), scores.rejected().mean()}; }

Sides reference_rewards(const Scores& scores, const LossSettings& settings) {
  return Sides{scores.chosen().log_ratio(), scores.rejected().log_ratio()}.times(settings.beta);
}

at::Tensor margin_per_token(const Scores& scores) {
  return scores.chosen().log_ratio() / scores.chosen().tokens -
         scores.rejected().log_ratio() / scores.rejected().tokens;
}

Losses report(const at::Tensor& loss, const Scores& scores, const Sides& rewards, const Sides& logps) {
  return {loss,
          {{"rewards/chosen", rewards.chosen},
           {"rewards/rejected", rewards.rejected},
           {"rewards/accuracies", rewards.chosen > rewards.rejected},
           {"rewards/margins", rewards.margin()},
           {"preference_accuracy", scores.chosen().mean() > scores.rejected().mean()},
           {"logps/chosen", logps.chosen},
           {"logps/rejected", logps.rejected}}};
}

Losses report_as_dpo(const at::Tensor& loss, const Scores& scores, const LossSettings& settings) {
  return report(loss, scores, reference_rewards(scores, settings), sums(scores));
}

}  // namespace

/// Rafailov et al. 2023, with the label smoothing of its authors' code.
Losses dpo_loss(const Scores& scores, const LossSettings& settings) {
  const at::Tensor margin = reference_rewards(scores, settings).margin();
  return report_as_dpo(preference_loss(margin, settings.label_smoothing), scores, settings);
}

/// Hong et al. 2024.
Losses orpo_loss(const Scores& scores, const LossSettings& settings) {
  const Sides logps = means(scores);
  const at::Tensor odds = log_odds(logps.chosen) - log_odds(logps.rejected);
  const double lambda = settings.orpo_lambda;
  Losses losses = report(scores.nll() + lambda * preference_loss(odds, settings.label_smoothing), scores,
                         logps.times(lambda), logps);
  losses.metrics.emplace_back("log_odds_ratio", at::log_sigmoid(odds));
  return losses;
}

/// Chowdhury et al. 2024: unbiased when that share of the labels is flipped.
Losses robust_loss(const Scores& scores, const LossSettings& settings) {
  const at::Tensor margin = reference_rewards(scores, settings).margin();
  const double flipped = settings.label_smoothing;
  const at::Tensor loss = (1 - flipped) * preference_loss(margin, 0) - flipped * preference_loss(-margin, 0);
  return report_as_dpo(loss / (1 - 2 * flipped), scores, settings);
}

/// Zhao et al. 2023 (SLiC), on DPO's rewards.
Losses hinge_loss(const Scores& scores, const LossSettings& settings) {
  return report_as_dpo((1 - reference_rewards(scores, settings).margin()).relu(), scores, settings);
}

/// Azar et al. 2023, on log-ratios per token.
Losses ipo_loss(const Scores& scores, const LossSettings& settings) {
  return report_as_dpo((margin_per_token(scores) - 1 / (2 * settings.beta)).square(), scores, settings);
}

/// DPO on log-ratios per token, as Tulu 3 trains.
Losses dpo_norm_loss(const Scores& scores, const LossSettings& settings) {
  const at::Tensor margin = settings.beta * margin_per_token(scores);
  return report_as_dpo(preference_loss(margin, settings.label_smoothing), scores, settings);
}

/// Meng et al. 2024.
Losses simpo_loss(const Scores& scores, const LossSettings& settings) {
  const Sides rewards = means(scores).times(settings.beta);
  return report(preference_loss(rewards.margin() - settings.simpo_gamma, settings.label_smoothing), scores,
                rewards, means(scores));
}

/// Xu et al. 2024.
Losses cpo_loss(const Scores& scores, const LossSettings& settings) {
  const Sides rewards = sums(scores).times(settings.beta);
  return report(preference_loss(rewards.margin(), settings.label_smoothing) + scores.nll(), scores, rewards,
                sums(scores));
}

/// D'Oosterlinck et al. 2024.
Losses apo_zero_loss(const Scores& scores, const LossSettings& settings) {
  const Sides rewards = reference_rewards(scores, settings);
  return report_as_dpo(1 - rewards.chosen.sigmoid() + rewards.rejected.sigmoid(), scores, settings);
}

/// D'Oosterlinck et al. 2024.
Losses apo_down_loss(const Scores& scores, const LossSettings& settings) {
  const Sides rewards = reference_rewards(scores, settings);
  return report_as_dpo(rewards.chosen.sigmoid() + 1 - rewards.margin().sigmoid(), scores, settings);
}

/// The negative log-likelihood, summed over tokens. A step divides it by its count of them.
Losses sft_loss(const Scores& scores, const LossSettings& /*settings*/) {
  return {-(scores.prompt.sum + scores.chosen().sum), {{"logps/chosen", scores.chosen().sum}}};
}

}  // namespace prefopt
