#include "train/objective/losses.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/where.h>

#include <cmath>

namespace prefopt {
namespace {

/// The cross-entropy of "chosen wins" at these logits. The label is wrong with probability `smoothing`.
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

Sides sums(const Scores& scores) { return {scores.chosen.sum, scores.rejected.sum}; }
Sides means(const Scores& scores) { return {scores.chosen.mean(), scores.rejected.mean()}; }

Sides reference_rewards(const Scores& scores, const LossSettings& settings) {
  return Sides{scores.chosen.log_ratio(), scores.rejected.log_ratio()}.times(settings.beta);
}

/// The chosen reward minus the rejected reward, minus the row's margin.
at::Tensor reward_margin(const Scores& scores, const LossSettings& settings) {
  return reference_rewards(scores, settings).margin() - scores.margin;
}

at::Tensor margin_per_token(const Scores& scores) {
  return scores.chosen.log_ratio() / scores.chosen.tokens -
         scores.rejected.log_ratio() / scores.rejected.tokens;
}

Losses report_rewards(const at::Tensor& loss, const Sides& rewards) {
  return {loss,
          {{"rewards/chosen", rewards.chosen},
           {"rewards/rejected", rewards.rejected},
           {"rewards/accuracies", rewards.chosen > rewards.rejected},
           {"rewards/margins", rewards.margin()}}};
}

Losses report(const at::Tensor& loss, const Scores& scores, const Sides& rewards, const Sides& logps) {
  Losses losses = report_rewards(loss, rewards);
  losses.metrics.insert(losses.metrics.end(),
                        {{"preference_accuracy", scores.chosen.mean() > scores.rejected.mean()},
                         {"logps/chosen", logps.chosen},
                         {"logps/rejected", logps.rejected}});
  return losses;
}

Losses report_as_dpo(const at::Tensor& loss, const Scores& scores, const LossSettings& settings) {
  return report(loss, scores, reference_rewards(scores, settings), sums(scores));
}

}  // namespace

/// Rafailov et al. 2023, with the label smoothing of its authors' code.
Losses dpo_loss(const Scores& scores, const LossSettings& settings) {
  const at::Tensor margin = reward_margin(scores, settings);
  return report_as_dpo(preference_loss(margin, settings.config.label_smoothing), scores, settings);
}

/// Hong et al. 2024.
Losses orpo_loss(const Scores& scores, const LossSettings& settings) {
  const Sides logps = means(scores);
  const at::Tensor odds = log_odds(logps.chosen) - log_odds(logps.rejected);
  const double lambda = settings.config.orpo_lambda;
  Losses losses = report(scores.nll() + lambda * preference_loss(odds, settings.config.label_smoothing),
                         scores, logps.times(lambda), logps);
  losses.metrics.push_back({"log_odds_ratio", at::log_sigmoid(odds)});
  return losses;
}

/// Chowdhury et al. 2024: unbiased when that share of the labels is flipped.
Losses robust_loss(const Scores& scores, const LossSettings& settings) {
  const at::Tensor margin = reward_margin(scores, settings);
  const double flipped = settings.config.label_smoothing;
  const at::Tensor loss = (1 - flipped) * preference_loss(margin, 0) - flipped * preference_loss(-margin, 0);
  return report_as_dpo(loss / (1 - 2 * flipped), scores, settings);
}

/// Zhao et al. 2023 (SLiC), on DPO's rewards.
Losses hinge_loss(const Scores& scores, const LossSettings& settings) {
  return report_as_dpo((1 - reward_margin(scores, settings)).relu(), scores, settings);
}

/// Azar et al. 2023, on log-ratios per token.
Losses ipo_loss(const Scores& scores, const LossSettings& settings) {
  return report_as_dpo((margin_per_token(scores) - 1 / (2 * settings.beta)).square(), scores, settings);
}

/// DPO on log-ratios per token, as Tulu 3 trains.
Losses dpo_norm_loss(const Scores& scores, const LossSettings& settings) {
  const at::Tensor margin = settings.beta * margin_per_token(scores) - scores.margin;
  return report_as_dpo(preference_loss(margin, settings.config.label_smoothing), scores, settings);
}

/// Meng et al. 2024.
Losses simpo_loss(const Scores& scores, const LossSettings& settings) {
  const Sides rewards = means(scores).times(settings.beta);
  return report(preference_loss(rewards.margin() - settings.config.simpo_gamma - scores.margin,
                                settings.config.label_smoothing),
                scores, rewards, means(scores));
}

/// Xu et al. 2024.
Losses cpo_loss(const Scores& scores, const LossSettings& settings) {
  const Sides rewards = sums(scores).times(settings.beta);
  return report(
      preference_loss(rewards.margin() - scores.margin, settings.config.label_smoothing) + scores.nll(),
      scores, rewards, sums(scores));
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

/// Ji et al. 2024: the KL of the model's preference from the smoothed label.
Losses exo_pair_loss(const Scores& scores, const LossSettings& settings) {
  const at::Tensor margin = reward_margin(scores, settings);
  const double wrong = settings.config.label_smoothing;
  const at::Tensor loss = margin.sigmoid() * (at::log_sigmoid(margin) - std::log1p(-wrong)) +
                          (-margin).sigmoid() * (at::log_sigmoid(-margin) - std::log(wrong));
  return report_as_dpo(loss, scores, settings);
}

/// Chen et al. 2024.
Losses nca_pair_loss(const Scores& scores, const LossSettings& settings) {
  const auto [chosen, rejected] = reference_rewards(scores, settings);
  return report_as_dpo(-at::log_sigmoid(chosen) - (at::log_sigmoid(-chosen) + at::log_sigmoid(-rejected)) / 2,
                       scores, settings);
}

/// Jung et al. 2024, without a shift of the rewards.
Losses bco_pair_loss(const Scores& scores, const LossSettings& settings) {
  const auto [chosen, rejected] = reference_rewards(scores, settings);
  return report_as_dpo(-at::log_sigmoid(chosen) - at::log_sigmoid(-rejected), scores, settings);
}

/// Wu et al. 2024, with labels of 1 and 0.
Losses sppo_hard_loss(const Scores& scores, const LossSettings& settings) {
  const double target = 1 / (2 * settings.beta);
  return report_as_dpo(
      (scores.chosen.log_ratio() - target).square() + (scores.rejected.log_ratio() + target).square(), scores,
      settings);
}

/// Lu et al. 2024: the logistic loss blended into the exponential one.
Losses discopop_loss(const Scores& scores, const LossSettings& settings) {
  constexpr double kTemperature = 0.05;
  const at::Tensor margin = reward_margin(scores, settings);
  // Work in logs, since exp(-margin) overflows long before its share of the blend has vanished.
  const at::Tensor exponential = (at::log_sigmoid(margin / kTemperature) - margin).exp();
  return report_as_dpo(exponential - (-margin / kTemperature).sigmoid() * at::log_sigmoid(margin), scores,
                       settings);
}

/// Plackett-Luce, as in the DPO paper's appendix: each answer against all that are strictly worse.
Losses listwise_loss(const Scores& scores, const LossSettings& settings) {
  // An answer's term is log(1 + the sum of exp(-margin) over its rivals), and 0 if it has none.
  constexpr double kNoRival = -1e300;
  constexpr double kLinearAbove = 50;
  const at::Tensor rivals =
      at::where(scores.is_better, -reward_margin(scores, settings), kNoRival).logsumexp(2);
  return report_as_dpo(at::softplus(rivals, 1, kLinearAbove).sum(1), scores, settings);
}

/// Ethayarajh et al. 2024. With a baseline of 0 it is D'Oosterlinck et al.'s unpaired APO-zero.
Losses kto_loss(const Scores& scores, const LossSettings& settings) {
  const at::Tensor& is_up = scores.is_better;
  const at::Tensor is_down = is_up.logical_not();
  const at::Tensor reward = settings.beta * scores.chosen.log_ratio();
  const at::Tensor gain = reward - settings.beta * scores.baseline;
  return {at::where(is_up, settings.config.desirable_weight * (-gain).sigmoid(),
                    settings.config.undesirable_weight * gain.sigmoid()),
          {{"rewards/chosen", reward, is_up},
           {"rewards/rejected", reward, is_down},
           {"label_accuracy", at::where(is_up, gain, -gain) > 0},
           {"logps/chosen", scores.chosen.sum, is_up},
           {"logps/rejected", scores.chosen.sum, is_down}}};
}

/// Bradley and Terry 1952, with the centring term of Eisenstein et al. 2023.
Losses reward_loss(const Scores& scores, const LossSettings& settings) {
  const Sides rewards = sums(scores);
  return report_rewards(-at::log_sigmoid(rewards.margin() - scores.margin) +
                            settings.config.center_rewards * (rewards.chosen + rewards.rejected).square(),
                        rewards);
}

/// The negative log-likelihood, summed over tokens. A step divides it by its number of scored tokens.
Losses sft_loss(const Scores& scores, const LossSettings& /*settings*/) {
  return {-(scores.prompt.sum + scores.chosen.sum), {{"logps/chosen", scores.chosen.sum}}};
}

}  // namespace prefopt
