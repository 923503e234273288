#pragma once

#include <cstdint>

namespace prefopt {

/// Steps of the Poisson-subsampled Gaussian mechanism, with neighbours that differ by adding or removing a
/// unit.
struct Spending {
  double sample_rate;
  double noise_multiplier;
  int64_t steps;
};

/// With less noise than this, ε is taken to be infinite.
inline constexpr double kLeastNoise = 0.01;
inline constexpr double kMostNoise = 1e6;

}  // namespace prefopt
