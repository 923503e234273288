#pragma once

#include "run/inputs.h"
#include "train/trainer.h"

namespace prefopt {

/// Decodes `output.sample_prompts` greedily before the first step and after the last, into the run's state.
/// It uses the model that is trained, on the first rank.
class SamplingHook final : public Hook {
 public:
  SamplingHook(const OutputConfig& output, const Inputs& inputs, const Trainer& trainer, RunState& state,
               std::function<void()> pause)
      : output_(output), inputs_(inputs), trainer_(trainer), state_(state), pause_(std::move(pause)) {}

  void on_start() override;
  void on_finish() override { decode("after"); }

 private:
  void decode(const char* moment);

  const OutputConfig& output_;
  const Inputs& inputs_;
  const Trainer& trainer_;
  RunState& state_;
  std::function<void()> pause_;
};

}  // namespace prefopt
