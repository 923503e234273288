#pragma once

#include <cstdint>

namespace prefopt::ops {

/// The numbers of one AdamW step, worked out in double precision and rounded once, as PyTorch does.
struct AdamWStep {
  double gradient_scale;  ///< the clipping factor
  double weight_scale;    ///< 1 - rate * decay
  double beta1;
  double beta2;
  double step_size;        ///< rate / (1 - beta1^t)
  double root_correction;  ///< sqrt(1 - beta2^t)
  double epsilon;
};

}  // namespace prefopt::ops
