#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "model/ops/kernels.h"
#include "model/params/parameters.h"

namespace prefopt::ops {

/// The tokens of each privacy unit in a stream, and the products that give per-sample gradients.
///
/// The CPU runs one GEMM for each unit. A GPU would spend longer on launching those than on running them, so
/// there the units are padded to one length and share one batched GEMM. A unit is padded with a token of its
/// own, so that not even a NaN or an infinity can reach another unit's gradient.
class UnitTokens {
 public:
  /// Units are batched only if padding multiplies their tokens by at most this factor.
  static constexpr int64_t kMostPadding = 3;

  /// A stream whose tokens all go to one sink.
  UnitTokens() = default;
  /// `counts` has the number of consecutive tokens of each unit, or is empty for one sink.
  UnitTokens(std::vector<int64_t> counts, Kernels kernels, at::Device device);

  [[nodiscard]] bool is_per_sample() const { return !counts_.empty(); }
  [[nodiscard]] bool is_batched() const { return padded_rows_.defined(); }

  /// Lays out [tokens, width] for add_gradient(): as [units, longest, width] if the units are batched.
  [[nodiscard]] at::Tensor arrange(const at::Tensor& rows) const;
  /// Like arrange(), but zeroes the padding. One factor of each product needs that; the narrower is cheaper.
  [[nodiscard]] at::Tensor arrange_masked(const at::Tensor& rows) const;
  /// Adds each unit's `d_out^T @ x` to its sink.
  void add_gradient(Kernels kernels, const Weight& weight, const at::Tensor& d_out,
                    const at::Tensor& x) const;

 private:
  std::vector<int64_t> counts_;
  at::Tensor padded_rows_;  ///< [units * longest]: indices of the stream's tokens
  at::Tensor is_padding_;   ///< [units, longest, 1]
};

}  // namespace prefopt::ops
