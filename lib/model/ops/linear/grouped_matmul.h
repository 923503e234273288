#pragma once

#include <functional>

#include "model/ops/linear/routing.h"

// GEMMs on rows that are grouped by expert. With the CUDA kernels each is one launch that reads the sizes of
// the groups on the device. The plain version is a GEMM for each expert.
namespace prefopt::ops {

/// One expert's rows.
struct ExpertRows {
  int64_t expert;
  int64_t first;
  int64_t count;

  at::Tensor operator()(const at::Tensor& rows) const { return rows.narrow(0, first, count); }
};

/// Calls `body` for each expert that has rows of `x`, on a CPU in parallel. `macs` is the work for one row.
void for_experts(Kernels kernels, const at::Tensor& x, const Routing& routing, int64_t macs,
                 const std::function<void(const ExpertRows&)>& body);

/// Runs matmul_into() on each expert's rows of `x`. `matrices` is [experts, in, out], and may be transposed.
void grouped_matmul_into(Kernels kernels, const at::Tensor& out, const at::Tensor& x,
                         const at::Tensor& matrices, const Routing& routing, bool accumulate,
                         double scale = 1);
/// Runs the CUDA kernel on the rows of only as many experts as there are `matrices`, from `first` on.
void multiply_some_experts(const at::Tensor& out, const at::Tensor& x, const at::Tensor& matrices,
                           const Routing& routing, int64_t first);
/// Like grouped_matmul_into(), but into a new tensor. So LibTorch's Hopper and Blackwell kernels can run it.
at::Tensor grouped_matmul(Kernels kernels, const at::Tensor& x, const at::Tensor& matrices,
                          const Routing& routing);

/// Adds `d_out^T @ x` over each expert's rows to its matrix of `sums`, which is float32 [experts, out, in],
/// and may be transposed.
void add_grouped_gradients(Kernels kernels, const at::Tensor& sums, const at::Tensor& d_out,
                           const at::Tensor& x, const Routing& routing);

}  // namespace prefopt::ops
