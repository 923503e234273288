#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"

namespace prefopt::ops {

/// `out = scale * a @ b`, or `out += scale * a @ b`. Each is row-major and may be some columns of a wider
/// matrix; `a` and `b` may also be transposed. `out` may be float32 where they are bf16.
void matmul_into(Kernels kernels, const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
                 bool accumulate, double scale = 1);

/// While one lives, projections in float32 on the CPU and in bf16 on a GPU are batch invariant: a token's
/// result has the same bits whatever other tokens are multiplied with it. The CPU's kernel reads the weights
/// where they lie, which for few tokens is also faster than a library's packing of them.
class BatchInvariance {
 public:
  BatchInvariance();
  BatchInvariance(const BatchInvariance&) = delete;
  BatchInvariance& operator=(const BatchInvariance&) = delete;
  ~BatchInvariance();

 private:
  bool outer_;
};

/// `sums += a @ b` for each matrix along the first dimension, in one call on a GPU. `sums` is float32.
void add_batched_products(const at::Tensor& sums, const at::Tensor& a, const at::Tensor& b);

/// The operations per second of a large GEMM on a device, measured in about a tenth of a second.
double measure_gemm_rate(const at::TensorOptions& options);

}  // namespace prefopt::ops
