#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"
#include "model/params/parameters.h"

namespace prefopt::ops {

struct Normed {
  at::Tensor sum;     ///< [tokens, width]: the residual stream with the branch added
  at::Tensor normed;  ///< [tokens, width]: the RMSNorm of `sum`
};

/// Returns `x + branch`, and its RMSNorm times `offset + weight`. Without a `branch` the sum is `x` itself.
Normed add_rms_norm(Kernels kernels, const at::Tensor& x, const at::Tensor& branch, const at::Tensor& weight,
                    double epsilon, float offset = 0);

/// Returns the gradient of the sum, and so of both `x` and `branch`. `d_residual` is the gradient that
/// bypasses the norm, and may be undefined. Adds the weight's gradient to its sink, if it has one.
at::Tensor add_rms_norm_backward(Kernels kernels, const at::Tensor& d_normed, const at::Tensor& d_residual,
                                 const at::Tensor& sum, const Weight& weight, double epsilon,
                                 float offset = 0);

/// Applies an RMSNorm to each head of `values`, in place. `values` is [tokens, heads * width], and may be
/// some columns of a wider matrix. Returns the old values, as [tokens * heads, width].
at::Tensor head_norm(Kernels kernels, const at::Tensor& values, const at::Tensor& weight, double epsilon,
                     float offset = 0);

/// Replaces the gradient of head_norm()'s result, in `gradient`, with the gradient of its input. `input` is
/// the tensor that head_norm() returned. Adds the weight's gradient to its sink, if it has one.
void head_norm_backward(Kernels kernels, const at::Tensor& gradient, const at::Tensor& input,
                        const Weight& weight, double epsilon, float offset = 0);

}  // namespace prefopt::ops
