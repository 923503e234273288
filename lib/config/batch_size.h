#pragma once

#include <cstdint>
#include <string>

#include "config/config.h"

namespace prefopt {

/// How many pairs make a step, and the limits by which a step is cut into micro-batches.
struct BatchSize {
  int64_t effective;
  int64_t micro_pairs;
  int64_t micro_tokens;

  /// The fewest micro-batches in a full step; the limit on tokens can add more.
  [[nodiscard]] int64_t accumulation_steps() const;
  /// The arithmetic, for people.
  [[nodiscard]] std::string describe() const;
};

/// Refuses sizes that contradict each other.
BatchSize derive_batch_size(const TrainingConfig& training, bool on_gpu = false);

}  // namespace prefopt
