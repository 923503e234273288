#pragma once

#include <map>
#include <string>

#include "data/batch/collator.h"
#include "data/batch/sampler.h"
#include "model/decoder.h"
#include "train/dist/group.h"
#include "train/hook.h"
#include "train/optim/schedule.h"
#include "train/run_state.h"

namespace prefopt {

/// The policy, as a step source may use it between two steps.
struct Policy {
  const Decoder& decoder;
  const Collator& collator;
  Group& group;
  Hooks hooks;

  /// Lets the run be saved or stopped in the middle of long work. Every rank calls it.
  void pause() const { std::ranges::for_each(hooks, &Hook::on_pause); }
};

/// The source of the training steps: epochs, Poisson draws, online rounds or rollouts. Steps count from 1.
class StepSource {
 public:
  StepSource() = default;
  StepSource(const StepSource&) = delete;
  StepSource& operator=(const StepSource&) = delete;
  virtual ~StepSource() = default;

  /// A collective. Returns the examples of the step after `state.step`, or nothing at the run's end.
  virtual std::optional<Batch> next(const Policy& policy, RunState& state) = 0;
  /// The steps that are known before the run starts. The length buckets are fitted to these, and the
  /// reference scores them ahead.
  virtual StepSampler& known_steps() = 0;

  [[nodiscard]] virtual Schedule schedule() const = 0;
  [[nodiscard]] virtual double learning_rate(int64_t step) const { return schedule().rate(step); }
  [[nodiscard]] virtual double epoch_at(int64_t step) const = 0;
  /// The last step that is known so far: that of the run, or of its current round.
  [[nodiscard]] virtual int64_t last_step() const = 0;
  [[nodiscard]] virtual bool ends_run(int64_t step) const { return step == last_step(); }

  /// The work that went into the latest step before it was handed out.
  struct Preparation {
    Json metrics = Json::object();
    double seconds = 0;
  };
  [[nodiscard]] virtual Preparation preparation() const { return {}; }
  /// The files that a checkpoint after `step` needs for the source to go on, by name.
  [[nodiscard]] virtual std::map<std::string, std::string> files_after(int64_t /*step*/) const { return {}; }
};

/// The steps that a sampler draws from a fixed data set, in epochs or by Poisson sampling.
class SampledSteps final : public StepSource {
 public:
  /// `last_step` comes before the schedule's end where a private run's budget is partly spent.
  SampledSteps(std::unique_ptr<StepSampler> sampler, const Schedule& schedule, int64_t last_step)
      : sampler_(std::move(sampler)), schedule_(schedule), last_step_(last_step) {}

  std::optional<Batch> next(const Policy& /*policy*/, RunState& state) override {
    return state.step < last_step_ ? std::optional(sampler_->step(state.step + 1)) : std::nullopt;
  }
  StepSampler& known_steps() override { return *sampler_; }
  [[nodiscard]] Schedule schedule() const override { return schedule_; }
  [[nodiscard]] double epoch_at(int64_t step) const override { return sampler_->epoch_at(step); }
  [[nodiscard]] int64_t last_step() const override { return last_step_; }

 private:
  std::unique_ptr<StepSampler> sampler_;
  Schedule schedule_;
  int64_t last_step_;
};

}  // namespace prefopt
