#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/stream/segment.h"

namespace prefopt::ops::cpu {

/// The queries that the attention kernels take at a time: two of the widest vectors.
inline constexpr int64_t kQueryTile = 32;

/// Consecutive tokens of one tree, whatever its branches: the queries of one call of the attention kernel.
struct AttentionPiece {
  /// Up to kQueryTile of them.
  struct Tile {
    TokenRange queries;
    int64_t last_position;           ///< the highest position of any of them
    std::vector<TokenRange> keys{};  ///< the parts of `key_tokens` that any of them sees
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
  /// The most expensive first. They have at most twice as many keys as the stream has tokens.
  std::vector<AttentionPiece> pieces;
};

}  // namespace prefopt::ops::cpu
