#pragma once

#include <cstdint>

#include "config/limits.h"

namespace prefopt {

/// Steps of the Poisson-subsampled Gaussian mechanism. Neighbouring data sets differ by one added unit.
struct GaussianSteps {
  double sample_rate;
  double noise_multiplier;
  int64_t steps;
};

}  // namespace prefopt
