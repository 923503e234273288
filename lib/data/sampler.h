#pragma once

#include <cstdint>
#include <span>

#include "data/example.h"

namespace prefopt {

/// Which examples make each step: a function of the seed and the step's number alone.
class Sampler {
 public:
  Sampler(std::span<Example> examples, int64_t step_size, bool shuffle, uint64_t seed);

  /// An epoch's last step may be short.
  [[nodiscard]] int64_t steps_per_epoch() const;
  /// Steps count from 1.
  Batch step(int64_t number);

 private:
  std::span<Example> examples_;
  int64_t step_size_;
  bool shuffle_;
  uint64_t seed_;
  int64_t epoch_ = -1;
  Batch order_;  ///< of `epoch_`
};

/// Every example, in order.
Batch batch_of(std::span<Example> examples);

}  // namespace prefopt
