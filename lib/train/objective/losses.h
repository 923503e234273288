#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "config/objectives.h"

namespace prefopt {

/// A prompt or an answer, for each entry of Scores, in float64.
struct Scored {
  at::Tensor sum;        ///< the sum of its tokens' log-probs, or a reward model's score
  at::Tensor tokens;     ///< the number of its scored tokens
  at::Tensor reference;  ///< `sum` under the reference, where the objective has one

  [[nodiscard]] at::Tensor mean() const { return sum.div(tokens); }
  [[nodiscard]] at::Tensor log_ratio() const { return sum.sub(reference); }
};

/// What a loss function sees of a micro-batch. An objective that ranks has an entry for each ordered pair of
/// an example's answers, [examples, answers, answers]. The others have one for each example, [examples].
struct Scores {
  Scored prompt;  ///< zeros unless `objective.prompt_loss` is on
  Scored chosen;  ///< the first answer of a pair, or the only answer
  Scored rejected{};
  at::Tensor
      is_better{};        ///< whether `chosen` beats `rejected`, or has a thumbs-up. Other pairs do not count
  at::Tensor margin{};    ///< by how much the row wants `chosen` to win
  at::Tensor baseline{};  ///< KTO's estimate of the KL

  /// The negative log-likelihood of the chosen text, as a mean over its own tokens, so that no micro-batch
  /// can change it.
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
  at::Tensor applies{};  ///< to which examples; undefined if to all
};

/// A loss function's result. Each tensor has the shape of the Scores, or else a value for each example.
struct Losses {
  at::Tensor loss;
  std::vector<Metric> metrics;
};

}  // namespace prefopt
