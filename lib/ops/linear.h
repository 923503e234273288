#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernels.h"
#include "params/parameters.h"

namespace prefopt::ops {

/// `out = a @ b`, or `out += a @ b`. `a` and `b` are row-major matrices or their transposes. `out` may be
/// float32 where they are bf16.
void matmul_into(Kernels kernels, const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
                 bool accumulate);

struct Projection {
  Weight weight;  ///< [out, in]
  Weight bias;    ///< [out], or undefined
};

/// [rows, in] to [rows, out].
at::Tensor linear(Kernels kernels, const at::Tensor& x, const Projection& projection);

/// Returns the gradient of `x`, and adds the projection's own to its sinks with no temporary.
at::Tensor linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                           const Projection& projection);

/// The operations per second of a large GEMM on that device, measured in about a tenth of a second.
double measure_gemm_rate(const at::TensorOptions& options);

}  // namespace prefopt::ops
