#pragma once

#include "base/os/machine.h"
#include "report/metrics/evaluation.h"
#include "run/inputs/inputs.h"
#include "run/teacher.h"
#include "saved/saved_model.h"
#include "train/objective/objective.h"

namespace prefopt {

/// Evaluates models on a config's held-out rows, with only one model in memory at a time, unless a teacher
/// must score their samples.
class HeldOutEvaluator {
 public:
  /// Scores the rows with any reference. The run's starting weights must match the digests in `recorded`,
  /// unless that is empty.
  HeldOutEvaluator(Config config, Inputs& inputs, const ops::Backend& backend, Json recorded);

  [[nodiscard]] Evaluation evaluate(const SavedWeights& weights) const;
  /// Evaluates the model that training starts from.
  [[nodiscard]] Evaluation evaluate_start() const;
  /// Calls `work` with a scorer of the model, within `training.memory_limit`.
  void with_scorer(const LoadedModel& frozen, const std::function<void(Scorer)>& work,
                   const InputObserver& observer = {}, const TeacherStates* teacher = nullptr) const;

 private:
  enum class Role : uint8_t { start, reference };
  /// Refuses a teacher that would not fit, since the system might kill the process for it.
  void require_room_for_teacher() const;

  [[nodiscard]] LoadedModel load(Role role) const;
  [[nodiscard]] Evaluation evaluate(const LoadedModel& frozen) const;

  Config config_;
  Inputs& inputs_;
  ops::Backend backend_;
  Json recorded_;
  Objective objective_;
  Group alone_;
  std::unique_ptr<Teacher> teacher_;
  int64_t program_bytes_ = peak_memory_bytes();
};

/// Drops the training sources if `data.eval` is set, since they may be large or gone. Private sources that
/// may still exist are kept, so that no private row is evaluated as a public one.
void drop_training_rows(Config& config);
/// Whether any of a config's rows come from a pipe, which cannot be read again.
bool reads_pipe(const Config& config);

}  // namespace prefopt
