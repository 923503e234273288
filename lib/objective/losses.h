#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

namespace prefopt {

/// The prompt or one answer, for each example of a batch: float64 [examples].
struct Scored {
  at::Tensor sum;        ///< of its tokens' log-probs
  at::Tensor tokens;     ///< how many were scored
  at::Tensor reference;  ///< `sum` under the reference, where the objective has one

  [[nodiscard]] at::Tensor mean() const { return sum.div(tokens); }
  [[nodiscard]] at::Tensor log_ratio() const { return sum.sub(reference); }
};

struct Scores {
  Scored prompt;  ///< zeros unless `objective.prompt_loss` is on
  Scored chosen;
  Scored rejected;  ///< undefined for SFT

  /// A mean over each sequence's own tokens, so that no micro-batch can change it.
  [[nodiscard]] at::Tensor nll() const {
    return prompt.sum.add(chosen.sum).neg().div(prompt.tokens.add(chosen.tokens));
  }
};

struct LossSettings {
  double beta;
  double label_smoothing;
  double orpo_lambda;
  double simpo_gamma;
};

/// Each tensor has a value for each example.
struct Losses {
  at::Tensor loss;
  std::vector<std::pair<std::string, at::Tensor>> metrics;
};

using LossFunction = Losses(const Scores& scores, const LossSettings& settings);

/// Rafailov et al. 2023, with the label smoothing of its authors' code.
Losses dpo_loss(const Scores& scores, const LossSettings& settings);
/// Hong et al. 2024.
Losses orpo_loss(const Scores& scores, const LossSettings& settings);
/// Chowdhury et al. 2024: unbiased when that share of the labels is flipped.
Losses robust_loss(const Scores& scores, const LossSettings& settings);
/// Zhao et al. 2023 (SLiC), on DPO's rewards.
Losses hinge_loss(const Scores& scores, const LossSettings& settings);
/// Azar et al. 2023, on log-ratios per token.
Losses ipo_loss(const Scores& scores, const LossSettings& settings);
/// DPO on log-ratios per token, as Tulu 3 trains.
Losses dpo_norm_loss(const Scores& scores, const LossSettings& settings);
/// Meng et al. 2024.
Losses simpo_loss(const Scores& scores, const LossSettings& settings);
/// Xu et al. 2024.
Losses cpo_loss(const Scores& scores, const LossSettings& settings);
/// D'Oosterlinck et al. 2024.
Losses apo_zero_loss(const Scores& scores, const LossSettings& settings);
Losses apo_down_loss(const Scores& scores, const LossSettings& settings);
/// Summed over tokens; a step divides by its count of them.
Losses sft_loss(const Scores& scores, const LossSettings& settings);

}  // namespace prefopt
