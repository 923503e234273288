// Attention sinks. Each head has a learned logit that joins its softmax, and has no value. So attention runs
// as usual, and its output is multiplied by the share of the softmax that is left to the keys.

#pragma once

#include "model/ops/attention/attention.h"
#include "model/params/parameters.h"

namespace prefopt::ops {

/// Scales attention's contiguous output in place, and returns the keys' shares. `log_sums` and the shares are
/// [tokens, query heads].
at::Tensor apply_sinks(const at::Tensor& out, const at::Tensor& log_sums, const at::Tensor& sinks);

/// Adds to the sinks' gradient, and scales `d_out` in place. Attention's own backward is then exact, if it is
/// given this `d_out`, the scaled `out` and its unchanged log-sum-exps.
void sinks_backward(const at::Tensor& d_out, const at::Tensor& out, const at::Tensor& shares,
                    const Weight& sinks);

}  // namespace prefopt::ops
