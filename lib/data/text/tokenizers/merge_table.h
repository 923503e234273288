#pragma once

#include <cstdint>
#include <vector>

#include "data/text/token.h"

namespace prefopt {

/// A BPE model's merges, and the merging itself.
class MergeTable {
 public:
  explicit MergeTable(size_t count);

  /// Adds the merge of the next rank. Call it at most as often as the constructor's `count`.
  void add(Token left, Token right, Token result);

  /// Merges a word's symbols, lowest rank first and then leftmost, and appends the result. In O(n log n).
  void apply(TokenSpan symbols, Tokens& tokens) const;

 private:
  static constexpr int32_t kNoRank = INT32_MAX;
  struct Merge {
    uint64_t pair = 0;
    int32_t rank = kNoRank;
    Token result = 0;
  };

  /// The pair's slot, or the empty one where it would go.
  [[nodiscard]] size_t slot_of(Token left, Token right) const;
  void apply_by_scanning(TokenSpan symbols, Tokens& tokens) const;
  void apply_by_queue(Tokens symbols, Tokens& tokens) const;

  std::vector<Merge> slots_;  ///< an open-addressing hash table, since these look-ups dominate tokenising
  int32_t next_rank_ = 0;
};

}  // namespace prefopt
