#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/stream/segment.h"

namespace prefopt::ops::cpu {

/// The queries that the attention kernels take at a time: two of the widest vectors.
inline constexpr int64_t kQueryTile = 32;

/// The queries of one call of the attention kernel: consecutive tokens of one tree, across its branches.
struct AttentionPiece {
  /// Up to kQueryTile consecutive queries.
  struct Tile {
    TokenRange queries;
    int64_t last_position;           ///< the highest position of any query
    std::vector<TokenRange> keys{};  ///< the parts of `key_tokens` that any query sees
  };

  std::vector<int64_t> key_tokens;  ///< the ancestors of its first token, and then its own tokens
  std::vector<Tile> tiles{};
  int64_t cost = 0;
};

/// A stream that is laid out depth first, as the attention kernel takes it. A token is seen by the tokens
/// from itself up to its end, as far as any window reaches.
struct AttentionPlan {
  AttentionPlan(std::span<const Sequence> sequences, int64_t window);

  std::vector<int64_t> positions;
  std::vector<int64_t> ends;  ///< for each token, one past its last descendant
  /// The pieces, the most expensive first. Together they have at most two keys for each token of the stream.
  std::vector<AttentionPiece> pieces;
};

}  // namespace prefopt::ops::cpu
