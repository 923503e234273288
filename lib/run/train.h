#pragma once

#include <optional>

#include "config/config.h"
#include "report/summary.h"
#include "run/trial.h"
#include "train/dist/group.h"

namespace prefopt {

/// Checks every input, trains as one of the group's ranks, and fills the run's folder. Resumes from the
/// newest checkpoint, if there is one. Returns the summary, or nothing if this run has already finished.
/// Throws Stopped if it is asked to stop. With `profiles`, the summary includes the first rank's Profile.
/// `trial` is set in a sweep.
std::optional<Summary> train(Config stated, Group& group, bool profiles = false,
                             const Trial* trial = nullptr);

}  // namespace prefopt
