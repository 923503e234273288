#pragma once

#include <optional>
#include <vector>

#include "base/arithmetic.h"
#include "run/online/episode_sampler.h"
#include "run/online/rollout_file.h"
#include "run/teacher.h"
#include "saved/manifest.h"
#include "train/objective/objective.h"
#include "train/step_source.h"

namespace prefopt {

/// The steps of GRPO, RLOO and on-policy distillation. The policy samples episodes for a batch of prompts,
/// and `online.reuse` steps train on them. Each episode is an example, and the stream's trie runs their
/// shared prompt once.
class RolloutSteps final : public StepSource {
 public:
  /// `resumed` may be null.
  RolloutSteps(const Config& config, Inputs& inputs, EpisodeSampler sampler, int64_t step_size,
               const fs::path& run, const Checkpoint* resumed);

  /// Sets the model that scores each step's samples. A teacher must outlive the steps.
  void set_reference(Decoder reference) { reference_.emplace(std::move(reference)); }
  void set_teacher(Teacher& teacher) { teacher_ = &teacher; }

  std::optional<Batch> next(const Policy& policy, RunState& state) override;
  StepSampler& known_steps() override { return none_; }
  [[nodiscard]] Schedule schedule() const override { return schedule_; }
  [[nodiscard]] double epoch_at(int64_t step) const override {
    return order_.epoch_at(step) / static_cast<double>(config_.online.reuse);
  }
  [[nodiscard]] int64_t last_step() const override { return schedule_.steps; }
  [[nodiscard]] Preparation preparation() const override;
  [[nodiscard]] std::map<std::string, std::string> files_after(int64_t step) const override;

  /// Opens `rollouts.jsonl` where the run's state left it. Only the first rank calls it.
  void open_file(const RunState& state);
  /// Records the episodes of the step that has just been taken.
  void record(RunState& state);
  /// Samples the held-out prompts, and returns their metrics.
  Metrics evaluate(const Policy& policy, RunState& state) const;

 private:
  /// The number of the sampled batch that a step trains on, from 1.
  [[nodiscard]] int64_t batch_of_step(int64_t step) const { return divide_up(step, config_.online.reuse); }
  [[nodiscard]] bool starts_batch(int64_t step) const { return (step - 1) % config_.online.reuse == 0; }
  void choose_prompts(int64_t step);
  /// Sets the log-probs and the advantages that the loss needs.
  void prepare_loss(const Policy& policy);
  /// Makes the examples, which point into the episodes.
  void make_examples();
  [[nodiscard]] RunState::Rollouts progress_with_batch(RunState::Rollouts progress) const;
  /// Stops a run that has had nothing to learn from since its start.
  void stop_if_hopeless(const Policy& policy, const RunState& state);

  const Config& config_;
  Inputs& inputs_;
  EpisodeSampler sampler_;
  fs::path file_path_;
  std::optional<RolloutFile> file_;
  std::optional<Decoder> reference_;
  Teacher* teacher_ = nullptr;
  std::vector<Example> rows_;  ///< an example without answers for each prompt, for `order_` to shuffle
  EpochSampler order_;
  EpochSampler none_{{}, 1, false, 0};
  Schedule schedule_;

  // The current batch.
  std::vector<const OnlinePrompt*> prompts_;
  std::vector<EpisodeGroup> groups_;
  std::vector<std::vector<TokenColumns>> columns_;
  std::vector<Example> examples_;
  double seconds_ = 0;  ///< the time that the latest call of next() took
};

}  // namespace prefopt
