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

/// The numbers of an AdamWStep as the kernels use them.
struct AdamWRates {
  explicit AdamWRates(const AdamWStep& step)
      : gradient_scale(static_cast<float>(step.gradient_scale)),
        weight_scale(static_cast<float>(step.weight_scale)),
        first_rate(static_cast<float>(1 - step.beta1)),
        second_rate(static_cast<float>(1 - step.beta2)),
        beta2(static_cast<float>(step.beta2)),
        step_size(static_cast<float>(step.step_size)),
        correction(static_cast<float>(1 / step.root_correction)),
        epsilon(static_cast<float>(step.epsilon)) {}

  float gradient_scale;
  float weight_scale;
  float first_rate;
  float second_rate;
  float beta2;
  float step_size;
  float correction;
  float epsilon;
};

/// Whole blocks of one 8-bit moment, on raw pointers.
struct MomentCodes {
  uint8_t* codes;
  float* absmax;  ///< each block's scale
};

}  // namespace prefopt::ops
