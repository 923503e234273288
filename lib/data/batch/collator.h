#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "config/batch_size.h"
#include "data/example.h"
#include "data/stream/shape.h"
#include "data/stream/stream.h"

namespace prefopt {

/// Turns a step into streams. Only `score_prompt`, `has_reward_head` and `temperature` change a result.
struct Collator {
  /// The target ratio of a micro-batch's length to the prefix that the next one must run again. A micro-batch
  /// grows towards it as far as BatchSize::shared_tokens allows.
  static constexpr int64_t kTokensPerRerun = 8;

  BatchSize limits{};
  bool share_prefix = true;
  bool score_prompt = false;
  Padding padding = Padding::none;
  int64_t max_length = 0;  ///< the most tokens of a prompt and one answer, for Padding::max_length
  double head_cost = 0;    ///< a scored token's cost in the head, relative to a token's in all the layers

  /// Whether an answer's score is a reward, read at its last token, and not its tokens' summed log-prob.
  bool has_reward_head = false;
  int64_t least_trunk = 0;  ///< the fewest tokens of a Trunk; 0 where attention cannot take any
  double temperature = 1;   ///< the divisor of the logits, which makes the log-probs those of a sampler

  /// Estimates the compute that the examples need, in tokens.
  [[nodiscard]] int64_t cost(BatchView batch) const;
  /// Sorts the examples by privacy unit and then by text, so that common prefixes are adjacent.
  [[nodiscard]] Batch arrange(BatchView step) const;
  /// Splits a step into a sorted share for each rank, with costs as equal as possible.
  [[nodiscard]] std::vector<Batch> balance(BatchView step) const;

  /// Cuts a step into micro-batches within the limits, at the places where the fewest tokens must be run
  /// again. An example that exceeds the limits runs alone.
  [[nodiscard]] std::vector<BatchView> cut(BatchView step) const;
  [[nodiscard]] Stream collate(BatchView batch, uint64_t salt = 0) const;
  /// The shape of collate(batch), without building the stream.
  [[nodiscard]] Shape measure(BatchView batch) const;
  /// The shape of the padded batch that other trainers would run, by `padding`.
  [[nodiscard]] Shape padded_shape(BatchView batch) const { return padded_shape(std::array{batch}); }
  /// The smallest padded shape that holds each of several batches.
  [[nodiscard]] Shape padded_shape(std::span<const BatchView> batches) const;
};

}  // namespace prefopt
