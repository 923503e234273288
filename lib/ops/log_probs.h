#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernels.h"

namespace prefopt::ops {

/// The results of log_probs(). They are float32 at least, whatever the logits are stored in.
struct LogProbs {
  at::Tensor of_targets;  ///< [tokens]: each target's log-prob
  at::Tensor log_sums;    ///< [tokens]: the log-sum-exp of each token's logits, for the backward
};

/// The log-softmax of `logits`, [tokens, vocabulary], at `targets`, [tokens]. The logits may be some columns
/// of a wider matrix.
LogProbs log_probs(Kernels kernels, const at::Tensor& logits, const at::Tensor& targets);

/// Overwrites `logits` with their gradient.
void log_probs_backward(Kernels kernels, const at::Tensor& d_log_probs, const at::Tensor& logits,
                        const at::Tensor& targets, const at::Tensor& log_sums);

}  // namespace prefopt::ops
