#pragma once

#include <cstdint>

#include "config/limits.h"

namespace prefopt {

/// Steps of the Poisson-subsampled Gaussian mechanism, with neighbours that differ by adding or removing a
/// unit.
struct GaussianSteps {
  double sample_rate;
  double noise_multiplier;
  int64_t steps;
};

}  // namespace prefopt
