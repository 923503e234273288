#pragma once

#include "run/inputs/inputs.h"
#include "run/trial.h"
#include "train/infer/generation.h"
#include "train/trainer.h"

namespace prefopt {

/// Decodes greedily before the first step and after the last, into RunState::samples and RunState::answers.
class SamplingHook final : public Hook {
 public:
  /// `generator` decodes with the model that is trained. `shared` is set in a sweep.
  SamplingHook(const OutputConfig& output, const Inputs& inputs, Generator generator, Group& group,
               RunState& state, std::function<void()> pause, SharedStart* shared);

  void on_start() override;
  void on_finish() override { decode(Moment::after); }

 private:
  enum class Moment : uint8_t { before, after };

  void reset_checked_answers();
  void decode(Moment moment);

  const OutputConfig& output_;
  const Inputs& inputs_;
  Generator generator_;
  Group& group_;
  RunState& state_;
  std::function<void()> pause_;
  SharedStart* shared_;
  std::vector<const Example*> checked_;
};

}  // namespace prefopt
