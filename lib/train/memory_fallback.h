#pragma once

#include "data/batch/step_cutter.h"
#include "model/decoder.h"

namespace prefopt {

/// Shrinks the work when a step runs out of memory despite the memory plan. Every rank takes the same
/// measures, and keeps them for the rest of the run.
class MemoryFallback {
 public:
  /// `longest_stream` is the most tokens that a micro-batch has before any retry.
  explicit MemoryFallback(int64_t longest_stream) : longest_stream_(longest_stream) {}

  [[nodiscard]] int64_t retries() const { return retries_; }
  /// Shrinks the micro-batches, and describes their new size. Empty if this step already ran in the smallest.
  std::optional<std::string> shrink(int64_t step, StepCutter& cutter, Decoder& decoder);

 private:
  int64_t longest_stream_;
  int64_t retries_ = 0;
  int64_t step_in_smallest_ = 0;
};

}  // namespace prefopt
