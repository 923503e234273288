#pragma once

#include "config/config.h"

namespace prefopt {

/// The reason why ZeRO-3 cannot run a config, with the fix. Null if it can.
inline const char* obstacle_to_full_sharding(const Config& config) {
  if (config.training.compile_model)
    return "with training.compile_model, since a CUDA graph cannot hold the collectives of each layer; "
           "switch that off";
  if (config.privacy.is_enabled() && !config.trains_adapter())
    return "in a private run of all weights, since a row's gradient would be summed with others before it is "
           "clipped; set lora.rank";
  return nullptr;
}

/// Checks the config as a whole: required keys, contradictions, and settings that would have no effect.
void check_consistency(const Config& config, bool needs_rows = true);

}  // namespace prefopt
