#pragma once

#include <span>
#include <vector>

#include "data/stream/segment.h"
#include "data/stream/shape.h"

// Packs a stream's tree into calls of varlen attention on a GPU, which needs contiguous keys.
namespace prefopt {

/// A long prefix that consecutive sequences have in common. All their queries attend to one copy of its keys,
/// in a call of its own.
struct Trunk {
  int64_t first_sequence;
  int64_t sequences;
  int64_t length;

  bool operator==(const Trunk&) const = default;
};

/// Greedily finds the trunks of at least `least_length` that save the most copies. A length of 0 finds none.
std::vector<Trunk> find_trunks(std::span<const Sequence> sequences, int64_t least_length);
/// The sizes of a Shape that attention decides.
Shape attention_shape(std::span<const Sequence> sequences, std::span<const Trunk> trunks);

/// One call of varlen attention, whose queries are all the stream's tokens. `Numbers` is a list or a tensor.
template <class Numbers>
struct VarlenCall {
  Numbers query_offsets;  ///< each entry's first query, followed by the end of the last
  Numbers key_offsets;    ///< each entry's start in `key_tokens`, followed by the end of the last
  Numbers key_tokens;     ///< each key's place in the stream, or one past the last place for no key
};

template <class Numbers>
struct Packing {
  /// The causal call, with an entry for each sequence.
  VarlenCall<Numbers> own;
  /// The non-causal call. It has an entry for each trunk, and one with a zero key for each gap around them.
  VarlenCall<Numbers> trunks;
  Numbers has_trunk;  ///< 1 for each token whose sequence has a trunk, and otherwise 0
  /// The indices of the copies of each token's key, in the keys of `own` followed by those of `trunks`.
  Numbers copies;
  Numbers copy_offsets;  ///< each token's start in `copies`, followed by the end of the last
};

/// Packs sequences that cover all of `shape`'s tokens. The length of each list depends on `shape` alone.
Packing<std::vector<int64_t>> pack(std::span<const Sequence> sequences, std::span<const Trunk> trunks,
                                   const Shape& shape);
/// The lengths of the lists that pack() returns.
Packing<int64_t> packed_sizes(const Shape& shape);

/// Calls `visit` with each list of the packings in turn.
template <class Visit, class... Packings>
void for_each_list(const Visit& visit, Packings&&... packings) {
  visit(packings.own.query_offsets...);
  visit(packings.own.key_offsets...);
  visit(packings.own.key_tokens...);
  visit(packings.trunks.query_offsets...);
  visit(packings.trunks.key_offsets...);
  visit(packings.trunks.key_tokens...);
  visit(packings.has_trunk...);
  visit(packings.copies...);
  visit(packings.copy_offsets...);
}

}  // namespace prefopt
