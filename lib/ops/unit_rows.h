#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "ops/kernels.h"
#include "params/parameters.h"

namespace prefopt::ops {

/// Which rows of a stream belong to each privacy unit, and the products that give each unit its own gradient.
///
/// The CPU runs one GEMM for each unit. A GPU would spend longer on launching those than on running them, so
/// there the units are padded to one length and share one batched GEMM. A unit is padded with a row of its
/// own, so that not even a value that is not finite can reach another's gradient.
class UnitRows {
 public:
  /// Units are batched only if padding makes at most so many times their rows.
  static constexpr int64_t kMostPadding = 3;

  /// A stream whose rows all go to one sink.
  UnitRows() = default;
  /// `counts` has the number of consecutive rows of each unit, or is empty for one sink.
  UnitRows(std::vector<int64_t> counts, Kernels kernels, at::Device device);

  [[nodiscard]] bool keeps_apart() const { return !counts_.empty(); }
  [[nodiscard]] bool is_batched() const { return padded_rows_.defined(); }

  /// A matrix with the stream's rows, as add_gradient() takes it. Its columns stay the last dimension.
  [[nodiscard]] at::Tensor arrange(const at::Tensor& rows) const;
  /// The same, with zeros for padding. One factor of each product must have those, and the narrower is
  /// cheaper.
  [[nodiscard]] at::Tensor arrange_masked(const at::Tensor& rows) const;
  /// Adds each unit's `d_out^T @ x` to its sink.
  void add_gradient(Kernels kernels, const Weight& weight, const at::Tensor& d_out,
                    const at::Tensor& x) const;

 private:
  std::vector<int64_t> counts_;
  at::Tensor padded_rows_;  ///< [units * longest]: rows of the stream
  at::Tensor is_padding_;   ///< [units, longest, 1]
};

}  // namespace prefopt::ops
