#pragma once

#include "batch/sampler.h"
#include "data/dataset.h"
#include "dist/group.h"
#include "run/online/round_files.h"
#include "train/run_state.h"

namespace prefopt {

/// The steps of a run with `online.judge`. It makes the current round's samples the run's training examples,
/// and draws from them as a run on that round alone would.
class RoundSampler final : public StepSampler {
 public:
  /// A collective. Drops the stand-ins in `data`, and loads the latest round of `state` from the run's
  /// folder.
  RoundSampler(const Config& config, Dataset& data, const Encoder& encoder, int64_t step_size, fs::path run,
               const RunState& state, Group& group);

  [[nodiscard]] RoundFile file_of(int64_t number) const;
  /// Makes a judged round the current one. Its first step comes after `earlier_steps`.
  void load(const Round& round, int64_t earlier_steps, double earlier_epochs);
  [[nodiscard]] int64_t earlier_steps() const { return earlier_steps_; }
  /// The current round's steps; 0 if the judge preferred no answer to another.
  [[nodiscard]] int64_t steps() const;

  Batch step(int64_t number) override { return sampler_->step(number - earlier_steps_); }
  [[nodiscard]] double epoch_at(int64_t number) const override;
  std::vector<Batch> first_uses(int64_t done, int64_t last) override;

 private:
  const Config& config_;
  Dataset& data_;
  const Encoder& encoder_;
  int64_t step_size_;
  fs::path run_;
  std::vector<Encoded> encoded_;      ///< what the examples point into
  std::unique_ptr<Sampler> sampler_;  ///< null while there are none
  int64_t earlier_steps_ = 0;
  double earlier_epochs_ = 0;
};

}  // namespace prefopt
