#pragma once

#include "report/metrics/metrics_file.h"
#include "run/online/round_sampler.h"
#include "train/objective/objective.h"
#include "train/step_source.h"

namespace prefopt {

/// The steps of a run with `online.judge`. When a round has no step left, the current policy samples the next
/// round's answers, and the judge scores them. That policy is also the round's reference, so no second model
/// is held. Within a round, the steps are drawn as in a run on that round's examples alone.
class Rounds final : public StepSource {
 public:
  /// Loads the latest round of `state` from the run's folder. Each round's examples become
  /// `inputs.data.train`. It is a collective.
  Rounds(const Config& config, Inputs& inputs, RoundSampler round_sampler, int64_t step_size,
         MetricsFile& metrics, const RunState& state, Group& group);

  std::optional<Batch> next(const Policy& policy, RunState& state) override;
  StepSampler& known_steps() override { return none_; }
  [[nodiscard]] Schedule schedule() const override;
  [[nodiscard]] double learning_rate(int64_t step) const override;
  [[nodiscard]] double epoch_at(int64_t step) const override;
  [[nodiscard]] int64_t last_step() const override { return current_.step + steps(); }
  [[nodiscard]] bool ends_run(int64_t step) const override { return step == last_step() && is_last_round(); }

 private:
  [[nodiscard]] bool is_last_round() const { return current_.number >= config_.online.rounds; }
  /// The number of steps in the current round. It is 0 if all the round's answers tie.
  [[nodiscard]] int64_t steps() const;
  void begin_next_round(const Policy& policy, RunState& state);
  /// Makes a judged round's answers the training examples.
  void load(const Round& round);
  void score_reference(const Policy& policy, RunState& state);

  const Config& config_;
  Inputs& inputs_;
  Objective objective_;
  RoundSampler round_sampler_;
  int64_t step_size_;
  MetricsFile& metrics_;
  RoundResult current_;                    ///< has the number 0 before the first round
  std::vector<Encoded> encoded_;           ///< the tokens that the examples point into
  std::unique_ptr<EpochSampler> sampler_;  ///< null while there are no examples
  EpochSampler none_{{}, 1, false, 0};
};

}  // namespace prefopt
