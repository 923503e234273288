#pragma once

#include <ATen/core/Tensor.h>

#include "ops/kernels.h"

namespace prefopt::ops {

/// A stream's tree as recurrent layers take it. It is worked out on the device, and its sizes depend on the
/// stream's shape alone. The number of tokens stands for no token, and the number of chunks for no chunk.
struct TokenTree {
  /// A chunk of the CPU's kernel stays in cache, and the others' feed batched GEMMs.
  static constexpr int64_t chunk_size_for(Kernels kernels) { return kernels == Kernels::cpu ? 32 : 64; }

  /// `sequences` is at least the number of the tree's leaves.
  TokenTree(at::Tensor its_previous, int64_t sequences, int64_t chunk_size);
  /// One text with no branch.
  static TokenTree chain(int64_t tokens, at::Device device);

  at::Tensor previous;        ///< [tokens]: the token before each in its text
  at::Tensor children;        ///< [tokens]: all tokens, in the order of `previous`
  at::Tensor first_children;  ///< [tokens + 1]: where each token's children start in that list

  // A chunk is consecutive tokens with no branch between them. So a state forks only at a chunk's end.
  at::Tensor chunk_tokens;   ///< [chunks, chunk size], padded at the end of both
  at::Tensor chunk_parents;  ///< [chunks]: the earlier chunk whose last state each starts from
  at::Tensor places;         ///< [tokens]: each token's place in `chunk_tokens`
};

/// `rows` with one more of zeros, which is what no token reads.
at::Tensor with_zero_row(const at::Tensor& rows);

}  // namespace prefopt::ops
