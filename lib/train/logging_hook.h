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
  LoggingHook(MetricsFile& file, int64_t every, const Trainer& trainer, const ModelSpec& spec,
              int64_t adapter_size, const ops::Backend& backend);

  void on_first_step() override;
  void on_step(const StepReport& report) override;

  /// The line of the latest step.
  [[nodiscard]] const Json& latest() const { return latest_; }
  /// The operations per second that MFU is a share of.
  [[nodiscard]] double peak_flops() const { return peak_flops_; }

 private:
  [[nodiscard]] Json line_of(const StepReport& report) const;

  MetricsFile& file_;
  int64_t every_;
  const Trainer& trainer_;
  const ModelSpec& spec_;
  int64_t adapter_size_;
  ops::Backend backend_;
  double peak_flops_;
  std::optional<Progress> progress_;
  Json latest_;
};

}  // namespace prefopt
