#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "config/config.h"

namespace prefopt {

/// A policy that picks a stream's shape, and nothing more: pad rows belong to no example.
enum class Padding : uint8_t { none, bucket, longest, max_length };

/// `training.padding`, with `auto` decided.
std::string padding_name(const TrainingConfig& training);
Padding choose_padding(const TrainingConfig& training);

/// Whether every text is padded to one length, as other trainers do.
constexpr bool is_classic(Padding padding) {
  return padding == Padding::longest || padding == Padding::max_length;
}

/// Every size that the work on a stream depends on.
struct Shape {
  int64_t rows = 0;
  int64_t scored = 0;
  int64_t keys =
      0;  ///< gathered for attention: a shared prompt's count once for each sequence that sees them
  int64_t sequences = 0;
  int64_t longest_rows = 0;  ///< of a sequence
  int64_t longest_keys = 0;
  int64_t examples = 0;

  void add_sequence(int64_t its_rows, int64_t its_keys);
  /// This stream with sequences of padding that fill it to `target`'s rows, none longer than `target` allows.
  [[nodiscard]] Shape padded_to(const Shape& target) const;
  /// Whether a stream of the shape `bare`, padded, can run in buffers of this one.
  [[nodiscard]] bool holds(const Shape& bare) const;

  auto operator<=>(const Shape&) const = default;
};

/// A shape that holds each of `streams`, and padding alone.
Shape enclosing(std::span<const Shape> streams);

inline constexpr size_t kMostRungs = 16;

/// At most kMostRungs shapes, shortest first, such that each of `streams` is held by one and the least
/// arithmetic is wasted. `head_cost` is what a scored row costs in the head, relative to a row in all the
/// layers.
std::vector<Shape> fit_ladder(std::vector<Shape> streams, double head_cost);

}  // namespace prefopt
