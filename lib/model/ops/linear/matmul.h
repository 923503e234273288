#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "model/ops/kernels.h"

namespace prefopt::ops {

/// Computes `out = scale * a @ b`, or `out += scale * a @ b`. Each matrix is row-major and may be a column
/// slice. `a` and `b` may also be transposed. `out` may be float32 when they are bf16.
void matmul_into(Kernels kernels, const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
                 bool accumulate, double scale = 1);

/// A scope in which float32 projections on the CPU and bf16 projections on a GPU are batch invariant. A
/// token's result then has the same bits whatever else is in the batch. The CPU's kernel reads the weights in
/// place, which for few tokens is also faster than a library that packs them.
class BatchInvariance {
 public:
  BatchInvariance();
  BatchInvariance(const BatchInvariance&) = delete;
  BatchInvariance& operator=(const BatchInvariance&) = delete;
  ~BatchInvariance();

  /// Wraps a task of a parallel loop, so that its GEMMs are invariant on any thread if they are on this one.
  static std::function<void(int64_t)> inherited_by(std::function<void(int64_t)> task);

 private:
  bool outer_;
};

/// Computes `sums += a @ b` for a batch of matrices, in one call on a GPU. `sums` is float32.
void add_batched_products(const at::Tensor& sums, const at::Tensor& a, const at::Tensor& b);

/// The operations per second of a large GEMM on a device, measured in about a tenth of a second.
double measure_gemm_rate(const at::TensorOptions& options);

}  // namespace prefopt::ops
