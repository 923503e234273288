#pragma once

#include "infer/generation.h"
#include "run/inputs.h"
#include "train/trainer.h"

namespace prefopt {

/// Decodes greedily before the first step and after the last, into the run's state.
///
/// RunState::samples gets the answers to `output.sample_prompts`. RunState::answers gets those to a few
/// held-out prompts under `texts`, and summarize_answers() of them as `before` and `after`. `held_out` is the
/// same summary of those rows' own best answers.
class SamplingHook final : public Hook {
 public:
  /// `generator` decodes with the model that is trained.
  SamplingHook(const OutputConfig& output, const Inputs& inputs, Generator generator, Group& group,
               RunState& state, std::function<void()> pause);

  void on_start() override;
  void on_finish() override { decode("after"); }

 private:
  void describe_checked();
  void decode(const char* moment);

  const OutputConfig& output_;
  const Inputs& inputs_;
  Generator generator_;
  Group& group_;
  RunState& state_;
  std::function<void()> pause_;
  std::vector<const Example*> checked_;
};

}  // namespace prefopt
