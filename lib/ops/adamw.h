#pragma once

#include <ATen/core/Tensor.h>

#include "ops/adamw_step.h"
#include "ops/kernels.h"

namespace prefopt::ops {

/// The L2 norm of a flat buffer. Not finite if any element is not.
double gradient_norm(Kernels kernels, const at::Tensor& gradient);

/// One range of the flat buffers.
struct AdamWState {
  at::Tensor weight;
  at::Tensor gradient;
  at::Tensor first;
  at::Tensor second;
};

/// Clips, updates the moments and the weights, and zeroes the gradient.
void adamw(Kernels kernels, const AdamWState& state, const AdamWStep& step);

}  // namespace prefopt::ops
