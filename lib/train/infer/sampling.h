#pragma once

#include <cstdint>

namespace prefopt {

struct Sampling {
  double temperature = 0;  ///< 0 takes the likeliest token
  /// Nucleus sampling keeps the likeliest tokens that have this much probability, after the temperature.
  double top_p = 1;
  uint64_t seed = 42;
};

}  // namespace prefopt
