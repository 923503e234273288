#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"

namespace prefopt::ops {

/// A computed norm is multiplied by this margin, so that rounding never lets a gradient past its bound.
inline constexpr double kNormMargin = 1 + 1e-5;

/// Clips one privacy unit's flat per-sample gradient to a norm of at most `clip_norm`, adds `weight` times it
/// to `sum`, and zeroes it. A gradient that is not finite is left out, not multiplied by zero. Does not wait
/// for the device.
void clip_and_add(Kernels kernels, const at::Tensor& sum, const at::Tensor& unit, double clip_norm,
                  double weight);

}  // namespace prefopt::ops
