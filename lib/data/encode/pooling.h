#pragma once

#include <vector>

#include "data/rows/row.h"

namespace prefopt {

/// One rater's choice between two answers.
struct Vote {
  /// Returns the vote of a row that names a winner. Only votes with the same `scope` are pooled.
  static Vote of(const Row& row, uint64_t scope);

  uint64_t pair = 0;  ///< a key for the prompt and the two answers, in either order
  int64_t row = 0;
  float weight = 1;
  int8_t side = 0;  ///< 1 or -1 for the answer that won, and 0 for a tie
  bool is_kept = false;
};

/// The factor on the weight of each row that stands for several votes, by row number.
using PooledWeights = std::vector<std::pair<int64_t, double>>;

/// Keeps one row of the majority for each pair with several votes, and drops the others in `counts`. Its
/// factor is the majority's lead over all the votes: 1 if all agree, and a third for two against one. An even
/// split is a tie.
PooledWeights pool_votes(std::vector<Vote> votes, Counts& counts);

/// Gives each distinct answer of a list the mean of its scores. `numbers` has the row of each answer. Returns
/// the rows that were merged into earlier ones.
std::vector<int64_t> pool_ratings(Row& list, std::vector<int64_t>& numbers);

}  // namespace prefopt
