#pragma once

#include "config/config.h"
#include "model/token_scores.h"
#include "train/objective/losses.h"

namespace prefopt {

/// The loss of GRPO or RLOO for each example, which is one episode. The step divides their sum by its scored
/// tokens for `dapo` and `cispo`, and otherwise by its episodes. `max_tokens` is `online.max_tokens`.
Losses policy_gradient_loss(const TokenScores& scores, const ObjectiveConfig& config, int64_t max_tokens);

/// Whether the step divides the loss by its scored tokens.
bool averages_over_tokens(const ObjectiveConfig& config);

}  // namespace prefopt
