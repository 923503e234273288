#pragma once

#include <cstdint>
#include <vector>

#include "base/json.h"

namespace prefopt {

/// RoPE's angle per position for each pair of a head's values. Reads both spellings of a `config.json`:
/// `rope_theta` with `rope_scaling`, and `rope_parameters`.
std::vector<float> rope_frequencies(const Json& config, int64_t head_width, double default_theta);

}  // namespace prefopt
