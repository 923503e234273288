#pragma once

#include <cstdint>

// The 8-bit codes of AdamW's moments, as in Dettmers et al., "8-bit Optimizers via Block-wise Quantization".
namespace prefopt::ops {

/// The elements of a moment that share one scale, which is their largest magnitude.
inline constexpr int64_t kMomentBlock = 256;

/// The magnitudes from 0 to 1 that a code can stand for, numbered by level. Each of the seven decades from
/// 1e-7 to 1 is cut into equal cells, twice as many as the decade below, and a level is the middle of its
/// cell. A decade of `n` cells has the levels from `n` to `2n - 1`. The level below the first decade is 0,
/// and the level above the last is 1.
struct DynamicMap {
  static constexpr int kDecades = 7;
  /// In a decade of `n` cells, cell `level` starts at `(level - kShift * n) * width`.
  static constexpr float kShift = 8.0F / 9;

  /// `cells` is the number of cells in the lowest decade.
  constexpr explicit DynamicMap(int cells) : first(static_cast<float>(cells)) {
    double low = 1e-7, below = 0;
    for (int decade = 0; decade < kDecades; ++decade, low *= 10) {
      const double cell = 9 * low / (cells << decade);
      width[decade] = static_cast<float>(cell);
      per_width[decade] = static_cast<float>(1 / cell);
      above[decade] = static_cast<float>((below + low + cell / 2) / 2);
      below = 10 * low - cell / 2;
    }
    above[kDecades] = static_cast<float>((below + 1) / 2);
  }

  // NOLINTBEGIN(modernize-avoid-c-arrays): a CUDA kernel reads them
  float first;  ///< the first level of the lowest decade
  float width[kDecades]{};
  float per_width[kDecades]{};
  /// A magnitude above `above[i]` is nearer to decade i than to the one below. The last entry is for 1
  /// itself.
  float above[kDecades + 1]{};
  // NOLINTEND(modernize-avoid-c-arrays)
};

/// The first moment's code is kSignedZero plus or minus a level. There is no code for -1.
inline constexpr DynamicMap kSignedMap(1);
inline constexpr float kSignedZero = 127;
/// The second moment's code is its level minus 1.
inline constexpr DynamicMap kUnsignedMap(2);

}  // namespace prefopt::ops
