#pragma once

#include "train/objective/objective.h"

// An objective's results on examples that are not trained on.
namespace prefopt {

/// Each example's `loss` and the metrics that apply to it, from its scores under the policy.
std::vector<Json> evaluate_scores(const Objective& objective, BatchView examples,
                                  std::span<const ExampleScores> scores);
/// Scores the examples with the policy, and evaluates those scores.
std::vector<Json> evaluate_examples(const Objective& objective, BatchView examples, Scorer& scorer);

}  // namespace prefopt
