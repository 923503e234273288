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
  /// `pause` is called between batches, and may throw.
  EvaluationHook(MetricsFile& file, std::optional<int64_t> every, const Trainer& trainer,
                 Reference& reference, RunState& state, Dataset& data, std::function<void()> pause);

  /// Runs any evaluation that is due. A checkpoint precedes its step's evaluation, so a resume may owe one.
  void on_start() override { run_if_due(); }
  void on_step(const StepReport& /*report*/) override { run_if_due(); }
  void on_finish() override { run(); }

 private:
  void run_if_due();
  void run();

  MetricsFile& file_;
  std::optional<int64_t> every_;
  const Trainer& trainer_;
  Reference& reference_;
  RunState& state_;
  Dataset& data_;
  Batch examples_;
  std::function<void()> pause_;
};

}  // namespace prefopt
