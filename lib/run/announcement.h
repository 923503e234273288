#pragma once

#include "run/run_settings.h"
#include "train/trainer.h"

namespace prefopt {

/// Logs the model, the memory plan, the data and the schedule. Refuses a one-step run with a warm-up.
void announce(const Config& config, const Inputs& inputs, const RunSettings& settings,
              const Trainer& trainer);

}  // namespace prefopt
