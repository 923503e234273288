#pragma once

#include "run/inputs/inputs.h"
#include "saved/loader.h"

namespace prefopt {

/// Loads the fixed model that a run compares its policy with: ModelConfig::other(), or else the starting
/// model. Under LoRA that shares the frozen base of `policy`, which may be null. The weights live as long as
/// the decoder.
Decoder load_fixed_model(const Inputs& inputs, const InputWeights& files, const LoadedModel* policy,
                         const Placement& placement, const MemoryOptions& memory);

}  // namespace prefopt
