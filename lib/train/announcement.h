#pragma once

#include "train/loop.h"
#include "train/run_plan.h"

namespace prefopt {

/// Tells what is about to be trained, and how.
void announce(const Config& config, const Inputs& inputs, const RunPlan& plan, const Trainer& trainer);

}  // namespace prefopt
