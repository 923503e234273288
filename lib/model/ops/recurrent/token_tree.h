#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "model/ops/kernel_records.h"
#include "model/ops/kernels.h"

namespace prefopt::ops {

/// An upper bound on a tree's segments. It has under two for each leaf, and at most `sequences` leaves.
constexpr int64_t most_segments(int64_t sequences) { return 2 * sequences - 1; }
/// The segments of a tree that is listed depth first, and then empty ones up to most_segments().
std::vector<DeltaSegment> delta_segments(std::span<const int64_t> previous, int64_t sequences);

/// A stream's tree as recurrent layers take it. Its sizes depend only on the stream's shape. An index equal
/// to the number of tokens means no token, and one equal to the number of chunks means no chunk.
struct TokenTree {
  /// The tokens in a chunk. The CPU kernel's chunks stay in cache, and larger ones suit batched GEMMs.
  static constexpr int64_t chunk_size_for(Kernels kernels) { return kernels == Kernels::cpu ? 32 : 64; }

  /// `its_segments` has the bytes of delta_segments(). The rest is worked out on the device.
  TokenTree(at::Tensor its_previous, at::Tensor its_segments, int64_t chunk_size);
  static TokenTree upload(const std::vector<int64_t>& previous, int64_t sequences, int64_t chunk_size,
                          at::Device device);
  /// One text with no branch.
  static TokenTree chain(int64_t tokens, at::Device device);

  at::Tensor previous;  ///< [tokens]: the token before each in its text
  at::Tensor segments;
  at::Tensor children;        ///< [tokens]: all tokens, in the order of `previous`
  at::Tensor first_children;  ///< [tokens + 1]: where each token's children start in that list

  // A chunk is consecutive tokens with no branch between them. So a state forks only at a chunk's end.
  at::Tensor chunk_tokens;   ///< [chunks, chunk size], padded at the end of both
  at::Tensor chunk_parents;  ///< [chunks]: the earlier chunk whose last state each starts from
  at::Tensor places;         ///< [tokens]: each token's place in `chunk_tokens`
};

/// Appends a row of zeros, which the index for "no token" reads.
at::Tensor with_zero_row(const at::Tensor& rows);

}  // namespace prefopt::ops
