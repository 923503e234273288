#pragma once

#include "base/arithmetic.h"
#include "model/device/profile.h"
#include "run/hooks/checkpoint_hook.h"
#include "run/trial.h"
#include "train/step_source.h"

namespace prefopt {

/// Evaluates a sweep's run at each rung, and pauses it if the sweep says so. These evaluations are not among
/// the run's metrics, so a run that finishes is the same as it would be alone.
class TrialHook final : public Hook {
 public:
  /// `trial` may be null.
  TrialHook(const Trial* trial, const StepSource& source, const RunState& state, CheckpointHook& checkpoints,
            std::function<Metrics()> evaluate)
      : trial_(trial),
        source_(source),
        state_(state),
        checkpoints_(checkpoints),
        evaluate_(std::move(evaluate)) {}

  void on_step(const StepReport& report) override {
    if (trial_ == nullptr || !trial_->goes_on || report.is_last || report.diverged ||
        state_.has_stopped_early)
      return;
    for (int rung = 0; rung < Trial::kRungs; ++rung) {
      if (report.step != divide_up((rung + 1) * source_.last_step(), 4)) continue;
      const Phase phase("evaluation", Phase::Kind::aside);
      Json metrics{{"step", report.step}};
      metrics.update(state_.evaluated_step == report.step ? state_.latest_evaluation : evaluate_());
      if (trial_->goes_on(rung, metrics)) return;
      checkpoints_.before_failure();
      throw Paused();
    }
  }

 private:
  const Trial* trial_;
  const StepSource& source_;
  const RunState& state_;
  CheckpointHook& checkpoints_;
  std::function<Metrics()> evaluate_;
};

}  // namespace prefopt
