#pragma once

#include <memory>
#include <optional>

#include "model/device/profile.h"
#include "report/metrics/metrics_file.h"
#include "report/track/tracker.h"
#include "run/checkpoint/checkpointer.h"
#include "run/hooks/saving_hook.h"
#include "run/inputs/start.h"
#include "run/online/rollout_steps.h"
#include "run/private_run.h"
#include "run/run_settings.h"
#include "run/teacher.h"
#include "run/trial.h"
#include "saved/loader.h"
#include "train/trainer.h"

namespace prefopt {

/// One attempt at a run. Its members are built in the order of their use. The constructor checks every input
/// and decides every setting, but loads no weights. run_setup.cpp has that stage, run_models.cpp loads the
/// models, and run_hooks.cpp trains with the hooks.
class Run {
 public:
  /// `tracker` and `trial` may be null.
  Run(const Config& stated, RunFolder& folder, Group& group, Tracker* tracker, const Trial* trial);

  /// Trains, fills the folder, and returns the summary.
  Summary train(bool profiles);

 private:
  [[nodiscard]] Inputs& inputs() const { return loaded_->inputs; }
  [[nodiscard]] const InputWeights& files() const { return loaded_->files; }
  /// A callback for slow start-up work. It saves a checkpoint or stops the run when asked to.
  std::function<void()> pause();
  Neighbours start_threads();
  std::unique_ptr<LoadedInputs> load_checked_inputs();
  Json agree_on_inputs();
  RunState resume_state();

  /// Reads the reference's scores from the checkpoint. Returns false if the checkpoint has none, as in a
  /// private run, or if its held-out scores are of other rows.
  bool restore_scores();
  RunSettings decide_settings();
  std::optional<PrivateRun> start_privacy();
  std::unique_ptr<StepSource> make_source();
  [[nodiscard]] Manifest make_manifest() const;
  [[nodiscard]] bool must_score_reference() const;

  /// Checks weight digests against the other ranks and the checkpoint, and records them.
  Json check_weights(Json digests);

  /// Scores the reference with `model`, now or at the start of training. `adapter` may be null.
  void score_reference(const ModelFolder& folder, const LoadedModel& model, const Adapter* adapter,
                       const Json& digests, Reference::When when);

  /// Scores `model.reference` and frees it before the policy is loaded, so two models are never held at once.
  void score_with_other_model();
  [[nodiscard]] Placement frozen_placement() const;
  [[nodiscard]] Decoder load_fixed(const LoadedModel* policy) const;

  /// Whether the teacher is the frozen base under the policy's adapter.
  [[nodiscard]] bool teacher_needs_policy() const;

  /// Loads the teacher. On the rows' answers it runs now, and is freed unless it is the policy's own base.
  void start_teacher(const LoadedModel* policy);
  LoadedModel load_policy(bool will_restore);
  Summary train_policy(const std::optional<Profile>& profile);
  Summary train_with_hooks(Trainer& trainer, const LoadedModel& policy);

  /// Stores the keys of all conversations behind the model, so that a later evaluation can leave them out.
  void record_conversations() const;

  /// Logs the run's setup, and gives every warning that is known before the first step.
  void announce_start(const Trainer& trainer, const SavingHook& saving, const LoadedModel& policy);

  RunFolder& folder_;
  Group& group_;
  Tracker* tracker_;
  const Trial* trial_;
  const std::optional<Checkpoint> resumed_;
  Config config_;
  const ops::Backend backend_;
  const int64_t step_size_;
  const Neighbours neighbours_;
  const std::unique_ptr<LoadedInputs> loaded_;
  Json digests_;

  RunState state_;
  const Objective objective_;
  const RunSettings settings_;
  std::optional<PrivateRun> privacy_;
  MetricsFile metrics_;
  RolloutSteps* rollouts_ = nullptr;  ///< `source_`, if each step samples
  const std::unique_ptr<StepSource> source_;
  Reference reference_;
  const bool has_saved_scores_;
  Checkpointer checkpointer_;
  std::optional<Teacher> teacher_;
  std::optional<TeacherArchive> teacher_archive_;
};

}  // namespace prefopt
