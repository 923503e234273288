#pragma once

#include <cstdint>

#include "config/config.h"

namespace prefopt {

/// The learning rate of each step, as transformers' schedulers give it.
struct Schedule {
  Schedule(const TrainingConfig& training, int64_t total_steps, double peak_rate);

  /// The learning rate of a step, counted from 1. With a warm-up, the first step's rate is 0.
  [[nodiscard]] double rate(int64_t step) const;

  LrScheduler shape;
  double peak;
  double floor_ratio;
  int64_t steps;
  int64_t warmup_steps;
};

}  // namespace prefopt
