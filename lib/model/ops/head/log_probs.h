#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"

namespace prefopt::ops {

/// The results of log_probs(). They are float32 at least, whatever the logits are stored in.
struct LogProbs {
  at::Tensor of_targets;  ///< [tokens]: each target's log-prob
  at::Tensor log_sums;    ///< [tokens]: the log-sum-exp of each token's logits, for the backward
};

/// The log-softmax of `logits`, [tokens, vocabulary], at `targets`, [tokens]. The logits may be some columns
/// of a wider matrix. A `cap` above 0 first turns each logit into `cap * tanh(logit / cap)`.
LogProbs log_probs(Kernels kernels, const at::Tensor& logits, const at::Tensor& targets, double cap = 0);

/// Overwrites `logits` with their gradient.
void log_probs_backward(Kernels kernels, const at::Tensor& d_log_probs, const at::Tensor& logits,
                        const at::Tensor& targets, const at::Tensor& log_sums, double cap = 0);

/// Turns each logit into `cap * tanh(logit / cap)` in place, if `cap` is above 0.
inline at::Tensor cap_logits(const at::Tensor& logits, double cap) {
  return cap > 0 ? logits.div_(cap).tanh_().mul_(cap) : logits;
}

/// The number of slices in which capped logits are copied, one at a time. The CUDA kernel needs no copy.
inline constexpr int64_t kCappedParts = 8;

}  // namespace prefopt::ops
