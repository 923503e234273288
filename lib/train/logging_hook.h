#pragma once

#include <optional>

#include "base/progress.h"
#include "model/spec.h"
#include "report/metrics_file.h"
#include "train/loop.h"

namespace prefopt {

/// Writes each logged step to `metrics.jsonl`, and shows the progress.
class LoggingHook final : public Hook {
 public:
  LoggingHook(MetricsFile& file, int64_t every, const Trainer& trainer, RunState& state,
              const ModelSpec& spec, int64_t adapter_size);

  void on_first_step() override;
  void on_step(const StepReport& report) override;

  /// The operations per second, of all ranks, that MFU is a share of.
  [[nodiscard]] double peak_flops() const { return peak_flops_; }

 private:
  [[nodiscard]] Json metrics_of(const StepReport::Detail& step) const;

  MetricsFile& file_;
  int64_t every_;
  const Trainer& trainer_;
  RunState& state_;
  const ModelSpec& spec_;
  int64_t adapter_size_;
  double peak_flops_;
  std::optional<Progress> progress_;
};

}  // namespace prefopt
