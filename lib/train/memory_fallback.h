#pragma once

#include "data/batch/step_cutter.h"
#include "model/decoder.h"

namespace prefopt {

/// What a run gives up when a step runs out of memory despite the memory plan. Every rank takes the same
/// measures, and keeps them from then on.
class MemoryFallback {
 public:
  /// `longest_stream` is the most tokens that a micro-batch has before any retry.
  explicit MemoryFallback(int64_t longest_stream) : longest_stream_(longest_stream) {}

  [[nodiscard]] int64_t retries() const { return retries_; }
  /// Makes the micro-batches smaller, and says how. Nothing if this step has already run in the smallest.
  std::optional<std::string> shrink(int64_t step, StepCutter& cutter, Decoder& decoder);

 private:
  int64_t longest_stream_;
  int64_t retries_ = 0;
  int64_t step_in_smallest_ = 0;
};

}  // namespace prefopt
