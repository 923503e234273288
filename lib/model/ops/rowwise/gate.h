#pragma once

#include <limits>

namespace prefopt::ops {

/// The gated activation `gate * sigmoid(linear * gate + cubic * gate^3) * (up + up_offset)`, which is SwiGLU
/// by default.
struct Gate {
  double linear = 1;
  double cubic = 0;
  float limit = std::numeric_limits<float>::infinity();  ///< clamps `gate` from above, and `up` on both sides
  float up_offset = 0;
  bool is_interleaved =
      false;  ///< whether `gate` and `up` are a row's even and odd columns, and not its halves
};

/// The slope of GELU's tanh form as a Gate, since `(1 + tanh(u)) / 2` is `sigmoid(2u)`.
inline constexpr double kGeluSlope = 1.5957691216057308;  // 2 * sqrt(2 / pi)
inline constexpr Gate kTanhGelu{kGeluSlope, kGeluSlope * 0.044715};

}  // namespace prefopt::ops
