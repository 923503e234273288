#pragma once

#include "config/config.h"

namespace prefopt {

/// Replaces an `objective.algo` of `auto` by the one that fits the rows, and checks the config for it. The
/// choice is `dpo` if the rows must not be read ahead: private rows, prompts for a judge, or a pipe.
void choose_objective(Config& config, int threads);

}  // namespace prefopt
