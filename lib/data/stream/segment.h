#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace prefopt {

/// Consecutive tokens of a stream, as one node of its tree. A token attends to its segment's ancestors, and
/// causally to its own segment. A stream lists its tree depth first, so a segment's descendants follow it
/// without a gap.
struct Segment {
  static constexpr int64_t kNoParent = -1;

  int64_t begin;
  int64_t length;              ///< may be 0
  int64_t parent = kNoParent;  ///< an index into the stream's segments

  bool operator==(const Segment&) const = default;
};

struct TokenRange {
  int64_t begin;
  int64_t length;

  bool operator==(const TokenRange&) const = default;
};

/// One sequence of varlen attention: consecutive queries that attend causally to each other, and to all of a
/// prefix that lies earlier in the stream.
struct Sequence {
  int64_t begin;
  int64_t length;
  std::vector<TokenRange> prefix{};  ///< the prefix's ranges, in the order of the text

  [[nodiscard]] int64_t prefix_length() const;
  /// The place in the stream of each key from position `first` on: the prefix's tokens, and then its own.
  [[nodiscard]] std::vector<int64_t> key_tokens(int64_t first = 0) const;

  bool operator==(const Sequence&) const = default;
};

/// The sequences that give a tree its attention. A segment that directly follows its parent extends the
/// parent's sequence, so that their common keys are read once.
std::vector<Sequence> sequences_of(std::span<const Segment> segments);

/// The index of each token's predecessor in its text. A text's first token gets the number of tokens.
std::vector<int64_t> previous_tokens(std::span<const Sequence> sequences);

}  // namespace prefopt
