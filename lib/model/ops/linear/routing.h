#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"

namespace prefopt::ops {

/// Which experts each token goes to. A token has one row for each of them, and the rows are grouped by
/// expert.
class Routing {
 public:
  /// `choices` is [tokens, experts of a token]. Without the CUDA kernels it waits for the device, to learn
  /// the sizes of the groups.
  Routing(Kernels kernels, at::Tensor choices, int64_t experts);

  [[nodiscard]] const at::Tensor& choices() const { return choices_; }
  [[nodiscard]] int64_t experts() const { return first_rows_.size(0) - 1; }
  /// Each expert's first row, and last the number of rows, in int32. The CUDA kernels read them on the
  /// device, and otherwise they are on the host.
  [[nodiscard]] const at::Tensor& first_rows() const { return first_rows_; }

  /// From [tokens, width] to [rows, width].
  [[nodiscard]] at::Tensor spread(const at::Tensor& x) const;
  /// Sums each token's rows, in a fixed order.
  [[nodiscard]] at::Tensor collect(const at::Tensor& rows) const;
  /// From a number for each of `choices` to [rows], and back.
  [[nodiscard]] at::Tensor by_row(const at::Tensor& numbers) const;
  [[nodiscard]] at::Tensor by_choice(const at::Tensor& numbers) const;

 private:
  Kernels kernels_;
  at::Tensor choices_;
  at::Tensor order_;   ///< [rows]: each row's place in `choices_`
  at::Tensor rows_;    ///< [rows]: the reverse
  at::Tensor tokens_;  ///< [rows]: each row's token
  at::Tensor first_rows_;
};

}  // namespace prefopt::ops
