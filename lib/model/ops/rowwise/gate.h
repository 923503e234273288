#pragma once

namespace prefopt::ops {

/// The activation `x * sigmoid(linear * x + cubic * x^3)`, which is SiLU by default.
struct Gate {
  double linear = 1;
  double cubic = 0;
};

/// The slope of GELU's tanh form as a Gate, since `(1 + tanh(u)) / 2` is `sigmoid(2u)`.
inline constexpr double kGeluSlope = 1.5957691216057308;  // 2 * sqrt(2 / pi)
inline constexpr Gate kTanhGelu{kGeluSlope, kGeluSlope * 0.044715};

}  // namespace prefopt::ops
