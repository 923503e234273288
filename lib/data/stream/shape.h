#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "config/config.h"

namespace prefopt {

/// The value of `training.padding`, with `auto` resolved.
Padding choose_padding(const TrainingConfig& training);

/// Whether every text is padded to one length, as other trainers do.
constexpr bool pads_each_text(Padding padding) {
  return padding == Padding::longest || padding == Padding::max_length;
}

/// Every size that the work on a stream depends on.
struct Shape {
  int64_t tokens = 0;
  int64_t scored = 0;  ///< the distinct predictions, each of which goes through the head
  int64_t keys = 0;    ///< the keys that varlen attention gathers: each sequence's, apart from its trunk
  int64_t sequences = 0;
  int64_t longest_queries = 0;  ///< the most queries of one sequence
  int64_t longest_keys = 0;
  int64_t examples = 0;
  int64_t answers = 0;     ///< the most answers of one example
  int64_t terms = scored;  ///< the terms of all the texts' scores; a prediction may be a term of several
  int64_t trunks = 0;
  int64_t trunk_keys = 0;  ///< the tokens of all the trunks
  int64_t longest_trunk = 0;

  void add_sequence(int64_t queries, int64_t its_keys);
  /// This shape, filled to `target`'s tokens with sequences of padding no longer than `target` allows.
  [[nodiscard]] Shape padded_to(const Shape& target) const;
  /// Whether a stream of the shape `bare`, padded, can run in buffers of this one.
  [[nodiscard]] bool holds(const Shape& bare) const;

  auto operator<=>(const Shape&) const = default;
};

/// A shape that holds each of `streams`, and also a stream of padding alone.
Shape enclosing(std::span<const Shape> streams);

inline constexpr size_t kMostBuckets = 16;

/// At most kMostBuckets shapes, shortest first, that hold all of `streams` and waste the least arithmetic.
/// `head_cost` is Collator::head_cost.
std::vector<Shape> fit_length_buckets(std::vector<Shape> streams, double head_cost);

}  // namespace prefopt
