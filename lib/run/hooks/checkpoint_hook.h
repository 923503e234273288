#pragma once

#include "run/checkpoint/checkpointer.h"

namespace prefopt {

/// Saves a checkpoint every `output.save_steps`, and polls the Checkpointer after every step.
class CheckpointHook final : public Hook {
 public:
  CheckpointHook(std::optional<int64_t> every, Checkpointer& checkpointer, TrainedState trained)
      : every_(every), checkpointer_(checkpointer), trained_(std::move(trained)) {}

  void on_pause() override { checkpointer_.poll(&trained_); }
  void before_rollouts() override { checkpointer_.save(&trained_, true); }
  /// Always saves a private run, since the final save or evaluation can still fail, and its budget does not
  /// allow the steps to be repeated. Other runs save only if it is worth the time.
  void after_last_step() {
    if (checkpointer_.is_private()) checkpointer_.save(&trained_);
    checkpointer_.poll_before_long_work(&trained_);
  }

  void on_step(const StepReport& report) override {
    if (report.diverged) return;
    if (every_ && report.step % *every_ == 0) checkpointer_.save(&trained_);
    report.is_last ? after_last_step() : on_pause();
  }
  void before_failure() override { checkpointer_.save(&trained_); }

 private:
  std::optional<int64_t> every_;
  Checkpointer& checkpointer_;
  TrainedState trained_;
};

}  // namespace prefopt
