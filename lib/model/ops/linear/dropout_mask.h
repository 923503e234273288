#pragma once

#include <cstdint>

namespace prefopt::ops {

/// The dropout mask of one module. It is never stored: in 32-bit arithmetic, an element is kept if
///
///     scramble(scramble(token's key + module * kStride) + column * kStride) >= threshold
///
/// where scramble(x) is `x ^= x >> 16; x *= kFirst; x ^= x >> 15; x *= kSecond; x ^= x >> 15`.
struct DropoutMask {
  // These constants are below 2^31, so that the plain version's products fit in an int64.
  static constexpr uint32_t kStride = 0x61C88647;
  static constexpr uint32_t kFirst = 0x21F0AAAD;
  static constexpr uint32_t kSecond = 0x735A2D97;

  DropoutMask(double rate, uint32_t module)
      : offset(module * kStride),
        threshold(static_cast<uint32_t>(rate * 0x1p32)),
        scale(static_cast<float>(1 / (1 - rate))) {}

  uint32_t offset;
  uint32_t threshold;
  float scale;  ///< multiplies the elements that are kept
};

}  // namespace prefopt::ops
