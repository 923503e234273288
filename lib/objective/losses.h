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
};

struct LossSettings {
  double beta;
  double label_smoothing;
  double orpo_lambda;
};

/// Each tensor has a value for each example.
struct Losses {
  at::Tensor loss;
  std::vector<std::pair<std::string, at::Tensor>> metrics;
};

/// Rafailov et al. 2023, with the label smoothing of its authors' code.
Losses dpo_loss(const Scores& scores, const LossSettings& settings);
/// Hong et al. 2024. The NLL is a mean over each sequence's own tokens, so no micro-batch can change it.
Losses orpo_loss(const Scores& scores, const LossSettings& settings);
/// Summed over tokens; a step divides by its count of them.
Losses sft_loss(const Scores& scores, const LossSettings& settings);

}  // namespace prefopt
