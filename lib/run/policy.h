#pragma once

#include "model/loaded_model.h"
#include "run/inputs.h"
#include "run/run_settings.h"

namespace prefopt {

/// Loads the model that is tuned, or draws its weights, and calls `pause` between tensors. With
/// `will_restore` it leaves out a whole model's weights, since a checkpoint is going to overwrite them.
LoadedModel load_policy(const Config& config, const Inputs& inputs, const InputWeights& files,
                        const RunSettings& settings, Group& group, bool will_restore,
                        const std::function<void()>& pause);

}  // namespace prefopt
