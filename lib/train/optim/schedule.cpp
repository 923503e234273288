#include "train/optim/schedule.h"

#include <cmath>
#include <numbers>

#include "base/arithmetic.h"

namespace prefopt {

Schedule::Schedule(const TrainingConfig& training, int64_t total_steps, double peak_rate)
    : shape(training.lr_scheduler),
      peak(peak_rate),
      floor_ratio(training.min_lr_ratio),
      steps(total_steps),
      warmup_steps(training.warmup_steps.value_or(
          static_cast<int64_t>(std::ceil(training.warmup_ratio * static_cast<double>(total_steps))))) {}

double Schedule::rate(int64_t step) const {
  const int64_t done = step - 1;
  if (done < warmup_steps) return peak * ratio(done, warmup_steps);
  if (shape == LrScheduler::constant) return peak;
  const double progress = ratio(done - warmup_steps, steps - warmup_steps);
  const double height =
      shape == LrScheduler::cosine ? (1 + std::cos(std::numbers::pi * progress)) / 2 : 1 - progress;
  return peak * (floor_ratio + (1 - floor_ratio) * height);
}

}  // namespace prefopt
