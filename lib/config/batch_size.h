#pragma once

#include <cstdint>
#include <string>

#include "config/config.h"

namespace prefopt {

/// How many pairs make a step, and the limits by which a rank's share of it is cut into micro-batches.
struct BatchSize {
  int64_t effective;
  int64_t micro_pairs;
  int64_t micro_tokens;
  int64_t ranks = 1;
  /// A micro-batch whose pairs all share one prompt may have this many, where that is more than
  /// `micro_tokens`.
  int64_t shared_tokens = 0;

  /// The pairs of a micro-batch where the ranks take equally many. Dealing by cost may give one more.
  [[nodiscard]] int64_t even_pairs() const;
  /// The fewest micro-batches of a rank in a full step; the limit on tokens can add more.
  [[nodiscard]] int64_t accumulation_steps() const;
  /// The arithmetic, for people.
  [[nodiscard]] std::string describe() const;

  bool operator==(const BatchSize&) const = default;
};

/// Whether the size of a step is left to the product of the other two sizes and the ranks.
bool grows_with_ranks(const TrainingConfig& training);
int64_t effective_batch_size(const TrainingConfig& training, int64_t ranks);

/// Refuses sizes that contradict each other however many ranks there are.
void check_batch_size(const TrainingConfig& training);
/// Refuses those that contradict each other on so many.
BatchSize derive_batch_size(const TrainingConfig& training, bool on_gpu = false, int64_t ranks = 1);

}  // namespace prefopt
