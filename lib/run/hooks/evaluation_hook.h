#pragma once

#include <optional>

#include "report/metrics/metrics_file.h"
#include "train/reference.h"
#include "train/trainer.h"

namespace prefopt {

/// Evaluates before the first step, every `output.eval_steps`, after each online round and after the last
/// step. Stores the results in the run's state. Does nothing without held-out examples.
class EvaluationHook final : public Hook {
 public:
  /// `evaluate` gives the policy's held-out metrics. It is empty if there are no held-out rows.
  EvaluationHook(MetricsFile& file, std::optional<int64_t> every, const StepSource& source, RunState& state,
                 std::function<Metrics()> evaluate)
      : file_(file), every_(every), source_(source), state_(state), evaluate_(std::move(evaluate)) {}

  /// Runs any evaluation that is due. A checkpoint precedes its step's evaluation, so a resume may owe one.
  void on_start() override { run_if_due(); }
  void on_step(const StepReport& /*report*/) override { run_if_due(); }
  void on_finish() override { run(); }

 private:
  void run_if_due();
  void run();

  MetricsFile& file_;
  std::optional<int64_t> every_;
  const StepSource& source_;
  RunState& state_;
  std::function<Metrics()> evaluate_;
};

/// Scores the held-out examples with the policy. `pause` is called between batches, and may throw.
Metrics score_held_out(const Trainer& trainer, Reference& reference, Dataset& data,
                       const std::function<void()>& pause);

}  // namespace prefopt
