#pragma once

#include <span>

#include "base/stopwatch.h"
#include "data/batch/step_cutter.h"
#include "model/loaded_model.h"
#include "train/dist/reducer.h"
#include "train/dp_sgd.h"
#include "train/graphs.h"
#include "train/memory_fallback.h"
#include "train/objective/metric_sums.h"
#include "train/objective/objective.h"
#include "train/optim/optimizer.h"
#include "train/step_source.h"

namespace prefopt {

/// The training loop, for every objective, with or without privacy, on one rank or many.
class Trainer {
 public:
  /// The settings that the run decides beyond its config.
  struct Settings {
    Collator collator;
    MemoryOptions memory{};
    int64_t longest_stream = collator.limits.micro_tokens;  ///< the most tokens that a micro-batch has
    int64_t host_bytes = kUnlimitedBytes;  ///< the memory that a step's tensors may take on the host
    const TeacherStates* teacher = nullptr;
  };

  /// A collective. `model`, `source` and `group` must outlive the trainer.
  Trainer(const TrainingConfig& training, const Objective& objective, const Settings& settings,
          const LoadedModel& model, StepSource& source, Group& group,
          std::optional<DpSgd> dp_sgd = std::nullopt);

  /// Calls `read` to restore this rank's slices of the weights and the moments, and gathers the weights.
  void resume(const std::function<void(Optimizer&)>& read);
  /// Trains from `state` until the source ends or a hook stops the run. Throws a RunError if three steps in a
  /// row, or all steps, are skipped. A step that runs out of memory on any rank is repeated by all.
  void train(RunState& state, Hooks hooks);

  [[nodiscard]] Group& group() const { return group_; }
  [[nodiscard]] const StepSource& source() const { return source_; }
  [[nodiscard]] const Collator& collator() const { return cutter_.collator(); }
  [[nodiscard]] const Decoder& decoder() const { return decoder_; }
  [[nodiscard]] const Objective& objective() const { return objective_; }
  [[nodiscard]] const Optimizer& optimizer() const { return optimizer_; }
  [[nodiscard]] const Graphs& graphs() const { return graphs_; }
  [[nodiscard]] int64_t memory_retries() const { return fallback_.retries(); }

 private:
  /// A step that has begun.
  struct Step {
    int64_t number;
    Batch examples;
    Batch trained;  ///< see Objective::with_gradient()
    double weight;  ///< the factor of each example's loss
    Stopwatch stopwatch{};
  };

  // trainer.cpp has the algorithm, and trainer_support.cpp the details that it calls.

  /// A collective. Lets the objective prepare a step, and counts the step in any privacy ledger.
  Step begin(int64_t number, const Batch& examples);
  /// Copies a micro-batch to the device, into its graph's buffers if its shape has a graph.
  StreamTensors load(const MicroBatch& batch, const Step& step);
  /// Calls `accumulate` to add this rank's term of the gradient, and `reduce` to sum the terms. If any rank
  /// runs out of memory, all still join every collective, and then repeat the step in smaller pieces.
  StepReport retry_before_failure(const Step& step, Hooks hooks, const std::function<StepShare()>& accumulate,
                                  const std::function<void()>& reduce);
  /// Gathers all ranks' figures into one report. Empty if any rank ran out of memory, and so has no `share`.
  std::optional<StepReport> gather_report(const Step& step, const std::optional<StepShare>& share,
                                          double waited_seconds);
  /// Completes the report after the update, and advances `state`.
  void record(const Step& step, StepReport& report, RunState& state, double waited_seconds) const;
  static void stop_if_diverged(const StepReport& report, const RunState& state);

  Group& group_;
  StepSource& source_;
  uint64_t seed_;
  int64_t host_bytes_;
  StepCutter cutter_;
  Decoder decoder_;
  Objective objective_;
  MetricSums sums_;
  Optimizer optimizer_;
  Reducer reducer_;
  Graphs graphs_;
  MemoryFallback fallback_;
  std::optional<DpSgd> dp_sgd_;
};

}  // namespace prefopt
