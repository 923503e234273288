#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "config/objectives.h"

namespace prefopt {

/// The float64 scores of a prompt or an answer, for each entry of Scores.
struct Scored {
  at::Tensor sum;        ///< the sum of its tokens' log-probs, or a reward model's score
  at::Tensor tokens;     ///< the number of its scored tokens
  at::Tensor reference;  ///< `sum` under the reference, where the objective has one

  [[nodiscard]] at::Tensor mean() const { return sum.div(tokens); }
  [[nodiscard]] at::Tensor log_ratio() const { return sum.sub(reference); }
};

/// The input of a loss function, for one micro-batch. A ranking objective has an entry for each ordered pair
/// of an example's answers, [examples, answers, answers]. Other objectives have one entry per example.
struct Scores {
  Scored prompt;  ///< zeros unless `objective.prompt_loss` is on
  Scored chosen;  ///< the first answer of a pair, or the only answer
  Scored rejected{};
  at::Tensor is_better{};  ///< whether `chosen` has a thumbs-up or beats `rejected`; other pairs do not count
  at::Tensor margin{};     ///< by how much the row wants `chosen` to win
  at::Tensor baseline{};   ///< KTO's estimate of the KL

  /// The chosen text's negative log-likelihood, averaged over its own tokens and not over a micro-batch.
  [[nodiscard]] at::Tensor nll() const {
    return prompt.sum.add(chosen.sum).neg().div(prompt.tokens.add(chosen.tokens));
  }
};

struct LossSettings {
  double beta;
  const ObjectiveConfig& config;
};

struct Metric {
  std::string name;
  at::Tensor values;
  at::Tensor applies{};  ///< a mask of the examples that have this metric; undefined if all do
  at::Tensor counts{};   ///< the tokens that each value is a sum over, if the metric is a mean over tokens
};

/// A loss function's result. Each tensor has the shape of the Scores, or else a value for each example.
struct Losses {
  at::Tensor loss;
  std::vector<Metric> metrics;
};

}  // namespace prefopt
