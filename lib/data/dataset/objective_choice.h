#pragma once

#include "config/config.h"

namespace prefopt {

/// Replaces an `objective.algo` of `auto` by the one that fits the rows, and checks the config for it.
/// It is `dpo` for rows that must not be read ahead, which are private ones, prompts for a judge, and a pipe.
void choose_objective(Config& config, int threads);

}  // namespace prefopt
