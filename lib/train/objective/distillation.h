#pragma once

#include "model/token_scores.h"
#include "train/objective/losses.h"

namespace prefopt {

/// Each example's summed divergence from the teacher. The step divides their sum by its scored tokens.
Losses distillation_loss(const TokenScores& scores);

}  // namespace prefopt
