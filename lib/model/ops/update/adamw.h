#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"
#include "model/ops/update/adamw_step.h"

namespace prefopt::ops {

/// The L2 norm of a flat buffer, as a float64 scalar on its device. Not finite if any element is not.
at::Tensor gradient_norm(Kernels kernels, const at::Tensor& gradient);

/// One range of the flat buffers.
struct AdamWState {
  at::Tensor weight;
  at::Tensor gradient;
  at::Tensor first;
  at::Tensor second;
  at::Tensor copy{};  ///< the weights in the compute type; undefined if that is float32
};

/// Clips, updates the moments, the weights and their copy, and zeroes the gradient.
void adamw(Kernels kernels, const AdamWState& state, const AdamWStep& step);

}  // namespace prefopt::ops
