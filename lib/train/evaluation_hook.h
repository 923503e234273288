#pragma once

#include <optional>

#include "report/metrics_file.h"
#include "train/loop.h"

namespace prefopt {

/// Evaluates before the first step, after the last, and every so many between. Does nothing without examples.
class EvaluationHook final : public Hook {
 public:
  EvaluationHook(MetricsFile& file, std::optional<int64_t> every, const Trainer& trainer,
                 std::span<Example> examples);

  void on_start() override;
  void on_step(const StepReport& report) override;

  // The `eval_` metrics; empty objects if there was no evaluation.
  [[nodiscard]] const Json& first() const { return first_; }
  [[nodiscard]] const Json& latest() const { return latest_; }

 private:
  void run(int64_t step, double epoch);

  MetricsFile& file_;
  std::optional<int64_t> every_;
  const Trainer& trainer_;
  Batch examples_;
  Json first_ = Json::object();
  Json latest_ = Json::object();
};

}  // namespace prefopt
