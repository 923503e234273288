#pragma once

#include <cmath>
#include <cstdint>

namespace prefopt {

/// Ceiling division. `count` must not be negative, and `divisor` must be positive.
constexpr int64_t divide_up(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }

constexpr int64_t round_up(int64_t count, int64_t multiple) { return divide_up(count, multiple) * multiple; }

/// `fraction` of `count`, rounded up, ignoring the floating-point error in a product such as 0.1 * 30.
inline int64_t ceil_fraction(double fraction, int64_t count) {
  return static_cast<int64_t>(std::ceil(fraction * static_cast<double>(count) * (1 - 1e-12)));
}

constexpr double ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace prefopt
