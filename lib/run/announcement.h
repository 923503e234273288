#pragma once

#include "run/run_settings.h"
#include "train/trainer.h"

namespace prefopt {

/// Tells what is about to be trained, and how.
void announce(const Config& config, const Inputs& inputs, const RunSettings& settings,
              const Trainer& trainer);

}  // namespace prefopt
