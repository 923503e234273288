#include "data/stream/packing.h"

#include <numeric>
#include <stdexcept>

namespace prefopt {
namespace {

using List = std::vector<int64_t>;

/// The length of each sequence's trunk, or 0.
List trunk_lengths(size_t sequences, std::span<const Trunk> trunks) {
  List lengths(sequences);
  for (const Trunk& trunk : trunks)
    std::fill_n(lengths.begin() + trunk.first_sequence, trunk.sequences, trunk.length);
  return lengths;
}

void add_entry(VarlenCall<List>& call, int64_t end_of_queries, std::span<const int64_t> keys) {
  call.query_offsets.push_back(end_of_queries);
  call.key_tokens.insert(call.key_tokens.end(), keys.begin(), keys.end());
  call.key_offsets.push_back(std::ssize(call.key_tokens));
}

void pad_call(VarlenCall<List>& call, const VarlenCall<int64_t>& sizes, int64_t no_key) {
  call.query_offsets.resize(sizes.query_offsets, call.query_offsets.back());
  call.key_offsets.resize(sizes.key_offsets, call.key_offsets.back());
  call.key_tokens.resize(sizes.key_tokens, no_key);
}

/// Sorts the keys of both calls by their tokens.
void list_copies(Packing<List>& packing, int64_t tokens) {
  List keys = packing.own.key_tokens;
  keys.insert(keys.end(), packing.trunks.key_tokens.begin(), packing.trunks.key_tokens.end());
  List counts(tokens + 1);
  for (const int64_t token : keys) ++counts[token];
  packing.copy_offsets.resize(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), packing.copy_offsets.begin(), int64_t{0});
  List next = packing.copy_offsets;
  packing.copies.resize(keys.size());
  for (int64_t copy = 0; const int64_t token : keys) packing.copies[next[token]++] = copy++;
}

}  // namespace

std::vector<Trunk> find_trunks(std::span<const Sequence> sequences, int64_t least_length) {
  if (least_length == 0) return {};
  // In depth-first order, the common prefix of consecutive sequences is the shortest of their prefixes.
  List prefixes;
  for (const Sequence& sequence : sequences) prefixes.push_back(sequence.prefix_length());
  const int64_t count = std::ssize(prefixes);
  std::vector<Trunk> trunks;
  for (int64_t next = 0; next < count;) {
    Trunk trunk{next, 1, prefixes[next]};
    for (++next; next < count && trunk.length >= least_length; ++next, ++trunk.sequences) {
      const int64_t common = std::min(trunk.length, prefixes[next]);
      const bool saves_less = (trunk.sequences + 1) * common < trunk.sequences * trunk.length;
      const bool longer_follows = next + 2 < count && std::min({prefixes[next], prefixes[next + 1],
                                                                prefixes[next + 2]}) > 2 * trunk.length;
      if (common < least_length || saves_less || longer_follows) break;
      trunk.length = common;
    }
    // A trunk for two would save one copy, and cost a second call.
    if (trunk.sequences > 2) trunks.push_back(trunk);
  }
  return trunks;
}

Shape attention_shape(std::span<const Sequence> sequences, std::span<const Trunk> trunks) {
  Shape shape{.trunks = std::ssize(trunks)};
  const List lengths = trunk_lengths(sequences.size(), trunks);
  for (size_t index = 0; const Sequence& sequence : sequences)
    shape.add_sequence(sequence.length, sequence.prefix_length() - lengths[index++] + sequence.length);
  for (const Trunk& trunk : trunks) {
    shape.trunk_keys += trunk.length;
    shape.longest_trunk = std::max(shape.longest_trunk, trunk.length);
  }
  return shape;
}

Packing<int64_t> packed_sizes(const Shape& shape) {
  const int64_t gaps = shape.trunks + 1;
  return {.own = {shape.sequences + 1, shape.sequences + 1, shape.keys},
          .trunks = {shape.trunks + gaps + 1, shape.trunks + gaps + 1, shape.trunk_keys + gaps},
          .has_trunk = shape.tokens,
          .copies = shape.keys + shape.trunk_keys + gaps,
          .copy_offsets = shape.tokens + 1};
}

Packing<List> pack(std::span<const Sequence> sequences, std::span<const Trunk> trunks, const Shape& shape) {
  const Shape own_shape = attention_shape(sequences, trunks);
  if (own_shape.tokens != shape.tokens || !shape.holds(own_shape))
    throw std::logic_error("a stream's sequences do not fit its shape");
  Packing<List> packing{{{0}, {0}, {}}, {{0}, {0}, {}}, List(shape.tokens), {}, {}};
  const List lengths = trunk_lengths(sequences.size(), trunks);
  for (size_t index = 0; const Sequence& sequence : sequences)
    add_entry(packing.own, sequence.begin + sequence.length, sequence.key_tokens(lengths[index++]));

  const List no_key{shape.tokens};
  for (const Trunk& trunk : trunks) {
    const Sequence& first = sequences[trunk.first_sequence];
    const Sequence& last = sequences[trunk.first_sequence + trunk.sequences - 1];
    const List keys = first.key_tokens();
    add_entry(packing.trunks, first.begin, no_key);
    add_entry(packing.trunks, last.begin + last.length, std::span(keys).first(trunk.length));
    std::fill_n(packing.has_trunk.begin() + first.begin, last.begin + last.length - first.begin, 1);
  }
  add_entry(packing.trunks, shape.tokens, no_key);

  const Packing<int64_t> sizes = packed_sizes(shape);
  pad_call(packing.own, sizes.own, shape.tokens);
  pad_call(packing.trunks, sizes.trunks, shape.tokens);
  list_copies(packing, shape.tokens);
  return packing;
}

}  // namespace prefopt
