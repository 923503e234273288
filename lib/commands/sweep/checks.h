#pragma once

#include "commands/sweep/grid.h"

namespace prefopt {

/// Refuses a grid that cannot be swept, before any run begins, and decides `objective.algo: auto`. The rows
/// are tokenised on the way. Each run has `ranks` ranks.
void check_grid(Grid& grid, int ranks);

}  // namespace prefopt
