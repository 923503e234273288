#pragma once

#include "cuda/kernels.h"
#include "model/ops/recurrent/token_tree.h"

// The gated delta rule. Each value head has a state S, [key width, value width], which is zero at a root and
// forks at every branch of the tree. For each token:
//
//     A = exp(log_decay) S     error = value - A^T key     S = A + beta key error^T     out = S^T query
namespace prefopt::ops {

/// The heads of the delta rule. A token's `qkv` holds its queries and its keys, by key head, and then its
/// values. Neighbouring value heads share a key head.
struct DeltaHeads {
  int64_t key;
  int64_t value;
  int64_t key_width;
  int64_t value_width;

  [[nodiscard]] int64_t keys() const { return key * key_width; }
  [[nodiscard]] int64_t values() const { return value * value_width; }
  [[nodiscard]] int64_t qkv() const { return 2 * keys() + values(); }
  /// Whether the CUDA kernel supports these heads. Wider heads run the plain version.
  [[nodiscard]] bool fit_cuda_kernel() const {
    return std::max(key_width, value_width) <= cuda::kWidestDeltaHead;
  }
};

/// The inputs of the delta rule, or their gradients.
struct DeltaInputs {
  at::Tensor qkv;
  at::Tensor log_decay;  ///< [tokens, value heads], in float32 at least
  at::Tensor beta;       ///< [tokens, value heads], in float32 at least
};

/// Returns [tokens, value heads * value width]. The CUDA kernel also leaves each token's error, in float32,
/// in `errors` unless that is null.
at::Tensor delta_rule(Kernels kernels, const DeltaInputs& in, const DeltaHeads& heads, const TokenTree& tree,
                      at::Tensor* errors = nullptr);
/// Recomputes the states, and the errors if they are undefined. Where a state forks, it gets the sum of its
/// branches' gradients.
DeltaInputs delta_rule_backward(Kernels kernels, const at::Tensor& d_out, const DeltaInputs& in,
                                const DeltaHeads& heads, const TokenTree& tree, at::Tensor errors = {});

/// The floats that hold all heads' states of one text.
int64_t delta_state_size(Kernels kernels, const DeltaHeads& heads);
/// Runs the rule on the next tokens of several texts. Each text is a segment that continues one row of
/// `states`. Its last state goes to the same row, or to one that no other segment reads. `on_device` holds
/// the segments' bytes.
at::Tensor continue_delta_rule(Kernels kernels, const DeltaInputs& in, const DeltaHeads& heads,
                               std::span<const DeltaSegment> segments, const at::Tensor& on_device,
                               const at::Tensor& states);

/// The plain version, which runs GEMMs over all chunks at once. For a TokenTree::chain(), `state` may hold
/// the initial states, and then gets the final ones.
at::Tensor chunked_delta_rule(const DeltaInputs& in, const DeltaHeads& heads, const TokenTree& tree,
                              const at::Tensor& state = {});
DeltaInputs chunked_delta_rule_backward(const at::Tensor& d_out, const DeltaInputs& in,
                                        const DeltaHeads& heads, const TokenTree& tree);

}  // namespace prefopt::ops
