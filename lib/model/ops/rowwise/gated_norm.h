#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"
#include "model/params/parameters.h"

namespace prefopt::ops {

/// The RMSNorm of each head of `x`, times the SiLU of `gate`. Both are [tokens, heads * width], and `gate`
/// may be some columns of a wider matrix. `weight` is [width].
at::Tensor gated_norm(Kernels kernels, const at::Tensor& x, const at::Tensor& gate, const at::Tensor& weight,
                      double epsilon);

/// Replaces the result's gradient in `gradient` with the gradient of `x`. Writes the gate's gradient to
/// `d_gate`, which is laid out like `gate`. Adds the weight's gradient to its sink, if it has one.
void gated_norm_backward(Kernels kernels, const at::Tensor& gradient, const at::Tensor& x,
                         const at::Tensor& gate, const Weight& weight, double epsilon,
                         const at::Tensor& d_gate);

}  // namespace prefopt::ops
