#pragma once

#include <functional>
#include <map>

#include "data/sampler.h"
#include "model/decoder.h"
#include "objective/objective.h"
#include "objective/tally.h"

namespace prefopt {

/// Stream rows of a step.
struct RowCounts {
  int64_t computed = 0;
  int64_t padding = 0;
};

/// Runs a step's micro-batches forward and backward: picks each one's shape and, when compiling, its plan.
///
/// A plan is a shape's static input buffers and, on a GPU, a CUDA graph of the work on them. The CPU runs the
/// same work through the same buffers, without capture.
class StepRunner {
 public:
  /// A graph is never destroyed, so their number is bounded. Further shapes run without a plan.
  static constexpr size_t kMostPlans = 512;

  StepRunner(const Collator& collator, const Decoder& decoder, const Objective& objective, bool compile,
             uint64_t seed = 0);
  StepRunner(const StepRunner&) = delete;
  StepRunner& operator=(const StepRunner&) = delete;
  ~StepRunner() = default;

  /// Fits the ladder to the run's own micro-batches, and builds the plan of every shape that is known ahead.
  /// See fit_ladder() for `head_cost`.
  void prepare(Sampler& sampler, int64_t steps, double head_cost);

  /// Adds the step's gradient to the parameters', without waiting for the device. Its `number` and the
  /// seed decide the dropout.
  RowCounts accumulate(BatchView step, int64_t number);
  /// The metrics of what was accumulated. Waits for the device.
  Json take_metrics(BatchView step) { return tally_.take(std::ssize(step)); }

  [[nodiscard]] int64_t plan_count() const { return std::ssize(plans_); }

 private:
  struct Plan {
    StreamTensors inputs;
    std::function<void()> run;
  };

  [[nodiscard]] Shape shape_for(BatchView batch) const;
  /// Null if the shape is to run without one.
  Plan* plan_for(const Shape& shape, int64_t columns);
  Plan& warm_up(const Shape& shape, int64_t columns);
  void capture(Plan& plan) const;
  void compute(const StreamTensors& stream);

  const Collator& collator_;
  const Decoder& decoder_;
  const Objective& objective_;
  bool compile_;
  uint64_t seed_;
  Tally tally_;
  std::vector<Shape> ladder_;
  std::map<Shape, Plan> plans_;
};

/// `training.padding`, with `auto` decided.
std::string padding_name(const TrainingConfig& training);
Padding choose_padding(const TrainingConfig& training);

}  // namespace prefopt
