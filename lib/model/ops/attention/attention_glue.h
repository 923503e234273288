#pragma once

#include "data/stream/packing.h"
#include "model/ops/attention/rope.h"

// What joins the results of a stream's two calls of varlen attention, on a GPU.
namespace prefopt::ops {

/// The result of one call.
struct PartialAttention {
  at::Tensor out;       ///< [tokens, heads, width]
  at::Tensor log_sums;  ///< float32 [heads, tokens]
};

struct MergedAttention {
  at::Tensor out;
  at::Tensor log_sums;
  /// As `log_sums`, but infinite for a token with no trunk. So the trunks' backward gives it no gradient.
  at::Tensor trunk_log_sums;
};

/// Attention over the keys of both calls, for the tokens where `has_trunk` is 1, and otherwise over their
/// own.
MergedAttention merge_attention(Kernels kernels, const PartialAttention& own, const PartialAttention& trunks,
                                const at::Tensor& has_trunk);

/// The operands of one call, or their gradients. Each is [tokens or gathered keys, heads, width].
struct AttentionOperands {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

/// The gradient of `qkv`: each token's sum over both calls and over all the copies of its key, taken back
/// through RoPE unless `angles` is null. It keeps the first `width` of each head. `trunks` may be undefined.
at::Tensor join_attention_gradients(Kernels kernels, const AttentionOperands& own,
                                    const AttentionOperands& trunks, const Packing<at::Tensor>& packing,
                                    int64_t width, const Angles* angles);

}  // namespace prefopt::ops
