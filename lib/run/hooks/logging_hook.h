#pragma once

#include <optional>

#include "base/console/progress.h"
#include "report/metrics/metrics_file.h"
#include "train/trainer.h"

namespace prefopt {

/// Writes a line to `metrics.jsonl` every `output.log_steps`, and shows the progress.
class LoggingHook final : public Hook {
 public:
  LoggingHook(MetricsFile& file, int64_t every, const Trainer& trainer, RunState& state,
              const LoadedModel& policy);

  void on_start() override;
  void before_step() override;
  void on_step(const StepReport& report) override;
  void on_finish() override { progress_.reset(); }

  /// The peak FLOP/s of all ranks together, which is the denominator of MFU.
  [[nodiscard]] double peak_flops() const { return peak_flops_; }
  /// The age of the process when it was ready to work.
  [[nodiscard]] double startup_seconds() const { return startup_seconds_; }

 private:
  [[nodiscard]] Json line_of(const StepReport& step) const;

  MetricsFile& file_;
  int64_t every_;
  const Trainer& trainer_;
  RunState& state_;
  const ModelSpec& spec_;
  int64_t adapter_size_;
  double peak_flops_;
  double startup_seconds_ = 0;
  std::optional<Progress> progress_;
};

}  // namespace prefopt
