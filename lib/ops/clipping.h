#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernels.h"

namespace prefopt::ops {

/// A norm is taken to be this much larger than computed, so that rounding never lets a unit past its bound.
inline constexpr double kNormMargin = 1 + 1e-5;

/// Scales one privacy unit's flat gradient to a norm of at most `clip_norm`, adds `weight` times that to
/// `sum`, and zeroes it. A gradient that is not finite is left out, not multiplied by zero. Does not wait for
/// the device.
void clip_and_add(Kernels kernels, const at::Tensor& sum, const at::Tensor& unit, double clip_norm,
                  double weight);

}  // namespace prefopt::ops
