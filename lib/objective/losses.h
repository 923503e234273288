#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "config/objectives.h"

namespace prefopt {

/// The prompt or one answer, for each example of a batch: float64 [examples].
struct Scored {
  at::Tensor sum;        ///< the sum of its tokens' log-probs
  at::Tensor tokens;     ///< the number of its scored tokens
  at::Tensor reference;  ///< `sum` under the reference, where the objective has one

  [[nodiscard]] at::Tensor mean() const { return sum.div(tokens); }
  [[nodiscard]] at::Tensor log_ratio() const { return sum.sub(reference); }
};

/// What a loss function sees of a micro-batch.
struct Scores {
  Scored prompt;  ///< zeros unless `objective.prompt_loss` is on
  /// As many as any example has. An example that has fewer has no tokens in the rest.
  std::vector<Scored> answers;

  [[nodiscard]] const Scored& chosen() const { return answers.at(0); }
  [[nodiscard]] const Scored& rejected() const { return answers.at(1); }
  /// The negative log-likelihood of the chosen text, as a mean over its own tokens, so that no micro-batch
  /// can change it.
  [[nodiscard]] at::Tensor nll() const {
    return prompt.sum.add(chosen().sum).neg().div(prompt.tokens.add(chosen().tokens));
  }
};

struct LossSettings {
  double beta;
  double label_smoothing;
  double orpo_lambda;
  double simpo_gamma;
};

/// A loss function's result, with a value for each example in each tensor.
struct Losses {
  at::Tensor loss;
  std::vector<std::pair<std::string, at::Tensor>> metrics;
};

}  // namespace prefopt
