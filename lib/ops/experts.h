#pragma once

#include "ops/linear.h"

namespace prefopt::ops {

/// Which experts each token goes to. A token has one row for each of them, and the rows are grouped by
/// expert.
class Routing {
 public:
  /// `choices` is [tokens, experts of a token]. It waits for the device, to learn the sizes of the groups.
  Routing(at::Tensor choices, int64_t experts);

  [[nodiscard]] const at::Tensor& choices() const { return choices_; }
  [[nodiscard]] int64_t experts() const { return std::ssize(first_rows_) - 1; }
  /// Each expert's first row, and last the number of rows.
  [[nodiscard]] const std::vector<int64_t>& first_rows() const { return first_rows_; }

  /// From [tokens, width] to [rows, width].
  [[nodiscard]] at::Tensor spread(const at::Tensor& x) const;
  /// Sums each token's rows, in a fixed order.
  [[nodiscard]] at::Tensor collect(const at::Tensor& rows) const;
  /// From a number for each of `choices` to [rows, 1], and back.
  [[nodiscard]] at::Tensor by_row(const at::Tensor& numbers) const;
  [[nodiscard]] at::Tensor by_choice(const at::Tensor& numbers) const;

 private:
  at::Tensor choices_;
  at::Tensor order_;  ///< [rows]: each row's place in `choices_`
  at::Tensor rows_;   ///< [rows]: the reverse
  std::vector<int64_t> first_rows_;
};

/// Projects each expert's rows by one GEMM. The weight is [experts, out, in]. LoRA's factors are as PEFT has
/// them: down is [experts * rank, in], and up is [out, rank * experts], with the experts varying fastest.
at::Tensor expert_linear(Kernels kernels, const at::Tensor& x, const Projection& projection,
                         const Routing& routing);
/// Returns the gradient of `x`, and adds the projection's gradients to its sinks.
at::Tensor expert_linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                                  const Projection& projection, const Routing& routing);

/// A view of such an up factor, or of its gradient, as [experts, out, rank].
inline at::Tensor up_by_expert(const at::Tensor& up, int64_t experts) {
  return up.unflatten(1, {-1, experts}).permute({2, 0, 1});
}

}  // namespace prefopt::ops
