#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <span>
#include <vector>

#include "ops/dropout_mask.h"
#include "ops/kernels.h"
#include "params/parameters.h"

namespace prefopt::ops {

/// `out = a @ b`, or `out += a @ b`. Each is row-major and may be some columns of a wider matrix; `a` and `b`
/// may also be transposed. `out` may be float32 where they are bf16.
void matmul_into(Kernels kernels, const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
                 bool accumulate);

/// LoRA's update of some of a projection's outputs: `scale * dropout(x) @ down^T @ up^T`.
struct LowRank {
  Weight down;  ///< [rank, in]
  Weight up;    ///< [outputs, rank]
  int64_t first_output;
  double scale;
  std::optional<DropoutMask> dropout;
};

struct Projection {
  Weight weight;  ///< [out, in]
  Weight bias;    ///< [out], or undefined
  std::vector<LowRank> updates{};
};

/// [rows, in] to [rows, out]. Without `row_keys`, nothing is dropped.
at::Tensor linear(Kernels kernels, const at::Tensor& x, const Projection& projection,
                  const at::Tensor& row_keys = {});

/// Returns the gradient of `x`, and adds the projection's own to its sinks with no temporary. Given
/// `unit_rows`, the counts of consecutive rows that belong to each privacy unit, each has its own sinks for
/// LoRA.
at::Tensor linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                           const Projection& projection, const at::Tensor& row_keys = {},
                           std::span<const int64_t> unit_rows = {});

/// The operations per second of a large GEMM on that device, measured in about a tenth of a second.
double measure_gemm_rate(const at::TensorOptions& options);

}  // namespace prefopt::ops
