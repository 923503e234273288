#pragma once

#include "ops/token_tree.h"

// The gated delta rule. Each value head has a state S, [key width, value width], which is zero at a root and
// forks at every branch of the tree. For each token:
//
//     A = exp(log_decay) S     error = value - A^T key     S = A + beta key error^T     out = S^T query
namespace prefopt::ops {

/// A token's `qkv` holds its queries and its keys, by key head, and then its values. Neighbouring value heads
/// share a key head.
struct DeltaHeads {
  int64_t key;
  int64_t value;
  int64_t key_width;
  int64_t value_width;

  [[nodiscard]] int64_t keys() const { return key * key_width; }
  [[nodiscard]] int64_t values() const { return value * value_width; }
  [[nodiscard]] int64_t qkv() const { return 2 * keys() + values(); }
};

/// The inputs, or their gradients.
struct DeltaInputs {
  at::Tensor qkv;
  at::Tensor log_decay;  ///< [tokens, value heads], in float32 at least
  at::Tensor beta;       ///< the same
};

/// Returns [tokens, value heads * value width].
at::Tensor delta_rule(Kernels kernels, const DeltaInputs& in, const DeltaHeads& heads, const TokenTree& tree);
/// Recomputes the states. Where one forks, it gets the sum of its branches' gradients.
DeltaInputs delta_rule_backward(Kernels kernels, const at::Tensor& d_out, const DeltaInputs& in,
                                const DeltaHeads& heads, const TokenTree& tree);

/// The rule for one token. `state` may be undefined, and is replaced, so other texts may share it.
at::Tensor delta_rule_step(const DeltaInputs& in, const DeltaHeads& heads, at::Tensor& state);

/// The rule as GEMMs over all chunks at once, which is its plain version and a GPU's. For a
/// TokenTree::chain(), `state` may hold the states from before it, or be undefined, and gets those after it.
at::Tensor chunked_delta_rule(Kernels kernels, const DeltaInputs& in, const DeltaHeads& heads,
                              const TokenTree& tree, at::Tensor* state = nullptr);
DeltaInputs chunked_delta_rule_backward(Kernels kernels, const at::Tensor& d_out, const DeltaInputs& in,
                                        const DeltaHeads& heads, const TokenTree& tree);

}  // namespace prefopt::ops
