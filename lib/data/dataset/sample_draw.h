#pragma once

#include "base/random.h"

namespace prefopt {

/// Draws `wanted` of `remaining` rows in one pass, so that they keep their order.
struct SampleDraw {
  /// Whether the next row is in the sample.
  bool takes_next() {
    const bool is_drawn = random.below(remaining--) < wanted;
    if (is_drawn) --wanted;
    return is_drawn;
  }

  Random random;
  uint64_t wanted;
  uint64_t remaining;
};

}  // namespace prefopt
