#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"
#include "model/params/parameters.h"

namespace prefopt::ops {

/// One pass through the vocabulary projection: from hidden states to their targets' log-probs, and back.
///
/// Logits go through one buffer of bounded size, a chunk of tokens at a time. A pair's gradient is known only
/// once both its answers are summed, so the backward cannot be folded into the forward. It reuses the chunk
/// that the buffer still holds and recomputes the others.
class HeadPass {
 public:
  /// Runs the forward. `hidden` is [tokens, width], `weight` [vocabulary, width] and `targets` [tokens].
  /// A `cap` above 0 turns each logit into `cap * tanh(logit / cap)`.
  HeadPass(Kernels kernels, at::Tensor hidden, Weight weight, at::Tensor targets, int64_t budget_bytes,
           double cap = 0);

  [[nodiscard]] const at::Tensor& log_probs() const { return log_probs_; }
  [[nodiscard]] int64_t buffer_bytes() const { return static_cast<int64_t>(logits_.storage().nbytes()); }

  /// Returns the gradient of `hidden`, and adds the weight's to its sink. It uses up the pass.
  at::Tensor backward(const at::Tensor& d_log_probs) &&;

 private:
  [[nodiscard]] at::Tensor chunk(const at::Tensor& rows, int64_t begin) const;
  [[nodiscard]] at::Tensor project(int64_t begin) const;

  Kernels kernels_;
  double cap_;
  at::Tensor hidden_;
  Weight weight_;
  at::Tensor targets_;
  at::Tensor logits_;
  at::Tensor log_probs_;
  at::Tensor log_sums_;
};

}  // namespace prefopt::ops
