#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"

namespace prefopt::ops {

/// The routing of tokens to experts. A token has one row for each of its experts, grouped by expert.
class Routing {
 public:
  /// Sorts `choices`, which is [tokens, experts of a token]. Without the CUDA kernels it waits for the
  /// device, to learn the sizes of the groups.
  Routing(Kernels kernels, at::Tensor choices, int64_t experts);

  [[nodiscard]] const at::Tensor& choices() const { return choices_; }
  [[nodiscard]] int64_t experts() const { return first_rows_.size(0) - 1; }
  /// Each expert's first row, and then the total, in int32. They are on the device only for the CUDA kernels.
  [[nodiscard]] const at::Tensor& first_rows() const { return first_rows_; }

  /// Copies each token to its rows, from [tokens, width] to [rows, width].
  [[nodiscard]] at::Tensor spread(const at::Tensor& x) const;
  /// Sums each token's rows, in a fixed order.
  [[nodiscard]] at::Tensor collect(const at::Tensor& rows) const;
  /// Reorders one number for each choice into [rows]. by_choice() is the inverse.
  [[nodiscard]] at::Tensor by_row(const at::Tensor& numbers) const;
  [[nodiscard]] at::Tensor by_choice(const at::Tensor& numbers) const;
  /// Returns [rows, experts], with a one at each row's expert. It has the type of `like`.
  [[nodiscard]] at::Tensor one_hot(const at::Tensor& like) const;

 private:
  Kernels kernels_;
  at::Tensor choices_;
  at::Tensor order_;   ///< [rows]: each row's place in `choices_`
  at::Tensor rows_;    ///< [rows]: each choice's row
  at::Tensor tokens_;  ///< [rows]: each row's token
  at::Tensor first_rows_;
};

/// Returns the rows of `table` at `indices`. The table of a GPU may lie in the host's pinned memory.
at::Tensor gather_rows(Kernels kernels, const at::Tensor& table, const at::Tensor& indices);

}  // namespace prefopt::ops
