#pragma once

#include "train/inputs.h"
#include "train/loop.h"

namespace prefopt {

/// Decodes `output.sample_prompts` greedily before the first step and after the last, into the run's state.
/// It uses the model that is trained, on the first rank.
class SamplingHook final : public Hook {
 public:
  SamplingHook(const OutputConfig& output, const Inputs& inputs, const Trainer& trainer, RunState& state)
      : output_(output), inputs_(inputs), trainer_(trainer), state_(state) {}

  void on_start() override;
  void on_finish() override { decode("after"); }

 private:
  void decode(const char* moment);

  const OutputConfig& output_;
  const Inputs& inputs_;
  const Trainer& trainer_;
  RunState& state_;
};

}  // namespace prefopt
