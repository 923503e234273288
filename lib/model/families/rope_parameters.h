#pragma once

#include "model/families/families.h"

namespace prefopt {

inline constexpr const char* kOriginalPositions = "original_max_position_embeddings";

/// The RoPE parameters of the layers with a window, or of those without, as `rope_parameters` spells them,
/// and with defaults filled in. `config` is from with_defaults().
Json rope_parameters(const Family& family, const Json& config, bool sliding);

/// One of those parameters, which must be above 0.
double rope_number(const Json& parameters, const char* key, double fallback = 0);

}  // namespace prefopt
