#pragma once

#include <cstdint>
#include <vector>

#include "model/families/families.h"

namespace prefopt {

struct RopeSpec {
  std::vector<float> frequencies;  ///< the angle per position, for each rotated pair of a head's values
  double scale = 1;                ///< multiplies cos and sin
  bool is_long = false;            ///< whether the frequencies use longrope's long factors
  /// Queries are multiplied by `1 + query_growth * ln(1 + floor(position / original_positions))`.
  double query_growth = 0;
  int64_t original_positions = 1;
};

/// Returns the RoPE of the sliding or the full layers. Reads both spellings of a `config.json`: `rope_theta`
/// with `rope_scaling`, and `rope_parameters`.
///
/// transformers picks longrope's factors by a batch's longest sequence. Here `max_length` picks them, so that
/// a step does not depend on how it is cut.
RopeSpec parse_rope(const Family& family, const Json& config, bool sliding, int64_t head_width,
                    int64_t max_length);

inline constexpr const char* kOriginalPositions = "original_max_position_embeddings";

/// Returns the RoPE parameters of the sliding or the full layers, under the keys of `rope_parameters` and
/// with defaults filled in. `config` comes from with_defaults().
Json rope_parameters(const Family& family, const Json& config, bool sliding);

/// Reads one RoPE parameter, which must be above 0.
double rope_number(const Json& parameters, const char* key, double fallback = 0);

}  // namespace prefopt
