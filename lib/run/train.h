#pragma once

#include <optional>

#include "config/config.h"
#include "report/summary.h"
#include "train/dist/group.h"

namespace prefopt {

/// Checks every input, trains as one of the group's ranks, and fills the run's folder, from its newest
/// checkpoint if it has one. Returns the summary, or nothing if the folder already holds this run, finished.
/// Throws Stopped if it is asked to stop. If it `profiles`, the summary has the first rank's Profile.
std::optional<Summary> train(Config stated, Group& group, bool profiles = false);

}  // namespace prefopt
