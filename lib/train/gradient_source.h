#pragma once

#include <functional>

#include "data/example.h"
#include "objective/tally.h"

namespace prefopt {

/// What a rank ran of a step.
struct RowCounts {
  int64_t computed = 0;  ///< stream rows
  int64_t padding = 0;
  int64_t cost = 0;  ///< of its share, as it was dealt
};

/// Turns a step's examples into this rank's term of the gradient. The sum of the ranks' terms is the whole.
class GradientSource {
 public:
  using LayerDone = std::function<void(int64_t)>;

  GradientSource() = default;
  GradientSource(const GradientSource&) = delete;
  GradientSource& operator=(const GradientSource&) = delete;
  virtual ~GradientSource() = default;

  /// Adds that term to the parameters' gradients, without waiting for the device. The step's `number` and the
  /// seed decide the dropout. `layer_done` may hear of each layer whose gradient is final.
  virtual RowCounts accumulate(BatchView step, int64_t number, const LayerDone& layer_done) = 0;
  /// For the ranks to add up, before take_metrics().
  [[nodiscard]] virtual const at::Tensor& sums() const = 0;
  /// The metrics of what was accumulated. Waits for the device.
  virtual Json take_metrics(BatchView step) = 0;

  /// Whether a step that is not finite may be skipped.
  [[nodiscard]] virtual bool may_skip() const { return true; }
  [[nodiscard]] virtual int64_t plan_count() const { return 0; }
};

}  // namespace prefopt
