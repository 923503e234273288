#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "config/batch_size.h"
#include "data/example.h"
#include "data/shape.h"

namespace prefopt {

/// Consecutive rows of a stream. Each attends to those before it, and to all of a prefix that lies elsewhere.
struct Sequence {
  int64_t begin;
  int64_t length;
  int64_t prefix_begin = 0;
  int64_t prefix_length = 0;

  bool operator==(const Sequence&) const = default;
};

/// A micro-batch as one flat run of tokens, before any padding:
///
///     tokens     p0 p1 p2 c0 c1 | r0 r1 r2 | p0 p1 c0 | r0 r1
///     positions   0  1  2  3  4 |  3  4  5 |  0  1  2 |  2  3
///
/// Its scores are a table with a row for each example: the prompt's summed log-prob, then each answer's.
/// Consecutive examples with one prompt share it, and any answers that they have in common.
struct Stream {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  /// 32 bits that decide a row's dropout: a hash of the step's salt and of the text up to that row. So
  /// neither a row's place in the stream, nor its neighbours, nor whether it is shared can change its mask.
  std::vector<int64_t> row_keys;
  std::vector<Sequence> sequences;

  // One entry for each scored token. A prompt's last row is here once for each answer.
  std::vector<int64_t> scored_rows;
  std::vector<int64_t> targets;
  std::vector<int64_t> cells;  ///< the score, as a flat index into the table, that the token counts towards

  // One entry for each cell.
  std::vector<int64_t> sources;    ///< the cell whose score it takes: itself, unless its text is a repeat
  std::vector<double> counts;      ///< of its scored tokens
  std::vector<double> references;  ///< its score under the reference, or 0

  int64_t examples = 0;
  int64_t columns = 0;
};

/// How a step becomes streams. Only `score_prompt` changes a result.
struct Collator {
  /// Attention holds a prompt's keys once for each of its answers. A micro-batch has at most so many keys for
  /// each token of its limit.
  static constexpr int64_t kKeysPerToken = 8;

  BatchSize limits{};
  bool share_prefix = true;
  bool score_prompt = false;
  Padding padding = Padding::none;
  int64_t max_length = 0;  ///< of a prompt and one answer; only Padding::max_length needs it
  double head_cost = 0;    ///< of a scored row in the head, relative to a row in all the layers

  /// Roughly the arithmetic that the examples take, in rows.
  [[nodiscard]] int64_t cost(BatchView batch) const;
  /// The examples in the order in which they share the most.
  [[nodiscard]] Batch arrange(BatchView step) const;
  /// Each rank's share of a step, arranged, and as even in cost as the step allows.
  [[nodiscard]] std::vector<Batch> deal(BatchView step) const;

  /// Consecutive micro-batches within the limits. An example that is too long for any runs alone, and those
  /// that share a prompt stay together if they fit.
  [[nodiscard]] std::vector<BatchView> cut(BatchView step) const;
  [[nodiscard]] Stream collate(BatchView batch, uint64_t salt = 0) const;
  /// The shape of collate(batch), without building it.
  [[nodiscard]] Shape measure(BatchView batch) const;
  /// The shape of the padded batch that other trainers would run, by `padding`.
  [[nodiscard]] Shape classic_shape(BatchView batch) const { return classic_shape(std::array{batch}); }
  /// The least such shape that holds each of several.
  [[nodiscard]] Shape classic_shape(std::span<const BatchView> batches) const;
};

}  // namespace prefopt
