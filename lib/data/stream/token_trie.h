#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "data/stream/segment.h"
#include "data/text/token.h"

namespace prefopt {

/// A radix tree of texts, which holds each distinct prefix once. Its tokens are numbered in the order in
/// which they were added. It only points to the texts, which must outlive it.
class TokenTrie {
 public:
  /// The end of a text in the trie. It stays valid as more is added.
  using Place = size_t;

  /// Consecutive tokens with no branch between them.
  struct Edge {
    TokenSpan tokens;
    int64_t first_number;
    int64_t parent;  ///< an index into the same list of edges, or Segment::kNoParent
  };

  /// Starts a tree that shares nothing with the others.
  Place add_root();
  /// Adds `tokens` after the text that ends at `place`, and appends their numbers to `numbers`.
  Place extend(Place place, TokenSpan tokens, std::vector<TokenRange>& numbers);

  [[nodiscard]] int64_t size() const { return size_; }
  /// The number of tokens that no other token follows.
  [[nodiscard]] int64_t leaves() const { return leaves_; }
  /// Lists the edges depth first: trees in the order of their roots, siblings by id. No edge is empty.
  [[nodiscard]] std::vector<Edge> depth_first(bool with_leaves) const;

 private:
  struct Node {
    TokenSpan tokens{};  ///< the tokens on the edge from the parent
    int64_t first_number = 0;
    std::map<Token, Place> children{};
  };

  /// Splits the edge into `place` after `length` tokens, and returns the new node.
  Place split(Place place, int64_t length);

  std::vector<Node> nodes_;
  std::vector<Place> roots_;
  int64_t size_ = 0;
  int64_t leaves_ = 0;
};

}  // namespace prefopt
