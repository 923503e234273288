#pragma once

#include <cstdint>
#include <vector>

#include "data/example.h"
#include "data/stream/packing.h"
#include "data/stream/segment.h"

namespace prefopt {

/// A micro-batch as one flat run of tokens, before any padding. It is the trie of the micro-batch's texts,
/// laid out depth first, so each distinct prefix appears once. Here two prompts begin alike, as do two
/// answers:
///
///     tokens     s0 s1 | p0 p1 a0 | c0 | r0 r1 | q0 | c0 c1 | r0
///     positions   0  1 |  2  3  4 |  5 |  5  6 |  2 |  3  4 |  3
///
/// Each example has a cell for its prompt's summed log-prob, and then a cell for each answer's.
struct Stream {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  /// Each token's 32-bit dropout key: a hash of the step's salt and of the text up to that token. So its mask
  /// does not depend on its place in the stream, its neighbours, or whether it is shared.
  std::vector<int64_t> dropout_keys;
  std::vector<Segment> segments;
  std::vector<Trunk> trunks;  ///< the trunks of sequences_of(segments)

  // One entry for each distinct prediction. The token before a fork makes one for each branch.
  std::vector<int64_t> scored_tokens;  ///< the place of the token that predicts
  std::vector<int64_t> targets;        ///< the id that it should predict
  std::vector<int64_t> teacher_rows;   ///< see Example::teacher_row

  // One entry for each term of a score. Texts that begin alike have terms of the same predictions.
  std::vector<int64_t> predictions;
  std::vector<double> token_weights;  ///< the factor on the prediction's log-prob
  std::vector<TokenColumns> token_columns;
  std::vector<int64_t> cells;  ///< the cell that it is added to

  // One entry for each cell.
  std::vector<double> counts;      ///< the number of its scored tokens
  std::vector<double> references;  ///< its score under the reference, or 0
  /// The column of the answer that the cell belongs to. The prompt's is 0, and answers count from 1.
  std::vector<int64_t> owners;
  std::vector<double> labels;  ///< the label of the answer in this column, or NaN if there is none

  // One entry for each example.
  std::vector<double> row_weights;
  std::vector<double> margins;
  std::vector<double> baselines;
  std::vector<int64_t> first_cells{0};  ///< each example's first cell, followed by the number of cells

  double temperature = 1;  ///< see Collator::temperature

  [[nodiscard]] int64_t examples() const { return std::ssize(first_cells) - 1; }
};

}  // namespace prefopt
