#pragma once

#include "data/stream/packing.h"
#include "model/ops/attention/rope.h"

// Ops that join the results of a stream's two calls of varlen attention on a GPU.
namespace prefopt::ops {

/// The result of one call.
struct PartialAttention {
  at::Tensor out;       ///< [tokens, heads, width]
  at::Tensor log_sums;  ///< float32 [heads, tokens]
};

struct MergedAttention {
  at::Tensor out;
  at::Tensor log_sums;
  /// A copy of `log_sums` that is infinite for a token with no trunk, so the trunks give it no gradient.
  at::Tensor trunk_log_sums;
};

/// Merges the two calls for the tokens where `has_trunk` is 1. The other tokens keep their `own` result.
MergedAttention merge_attention(Kernels kernels, const PartialAttention& own, const PartialAttention& trunks,
                                const at::Tensor& has_trunk);

/// The operands of one call, or their gradients. Each is [tokens or gathered keys, heads, width].
struct AttentionOperands {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

/// Returns the gradient of `qkv`, summed over both calls and over all copies of each key. It undoes RoPE
/// unless `angles` is null, and keeps the first `width` values of each head. `trunks` may be undefined.
at::Tensor join_attention_gradients(Kernels kernels, const AttentionOperands& own,
                                    const AttentionOperands& trunks, const Packing<at::Tensor>& packing,
                                    int64_t width, const Angles* angles);

}  // namespace prefopt::ops
