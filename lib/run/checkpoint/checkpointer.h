#pragma once

#include "base/stopwatch.h"
#include "report/disclosure.h"
#include "run/checkpoint/teacher_archive.h"
#include "run/folder/run_folder.h"
#include "saved/manifest.h"
#include "saved/model_folder.h"
#include "train/optim/optimizer.h"
#include "train/reference.h"
#include "train/step_source.h"

namespace prefopt {

/// The state that a checkpoint holds after the first step. Before that, it has only the reference's scores.
struct TrainedState {
  const Parameters& parameters;
  const Optimizer& optimizer;
  SmallFiles files;  ///< the config and other files that go with the weights
  StoredType saved_type;
  SourceTensors inherited{};
  const StepSource* source = nullptr;
};

/// Writes a checkpoint when one is due, and when the run is asked to stop. Every method that may write one is
/// a collective, and takes the run's TrainedState, which may be null while no step has been taken in this
/// process.
class Checkpointer {
 public:
  static constexpr double kSecondsBetween = 30 * 60;
  static constexpr double kSecondsWorthSaving = 5 * 60;

  /// `manifest` has the fields that all the run's checkpoints share. `data_summary` is Dataset::summary().
  Checkpointer(const Config& config, RunFolder& folder, Group& group, const RunState& state,
               const Reference& reference, Manifest manifest, Json data_summary,
               double seconds_between = kSecondsBetween);

  [[nodiscard]] bool is_private() const { return is_private_; }

  /// Adds the digests of inputs that were read later, such as weights, to every later manifest.
  void add_inputs(const Json& digests) { manifest_.inputs.update(digests); }

  /// Makes every later checkpoint save the teacher's new states too. Null ends that.
  void set_teacher(TeacherArchive* teacher) { teacher_ = teacher; }

  /// Saves if enough time has passed. If any rank has been asked to stop, saves and throws Stopped.
  void poll(const TrainedState* trained) {
    poll_within(!output_.save_steps || state_.step == 0 ? seconds_between_ : INFINITY, trained);
  }
  /// Polls with a shorter interval, before long work that cannot be interrupted.
  void poll_before_long_work(const TrainedState* trained) { poll_within(kSecondsWorthSaving, trained); }
  /// Saves, unless nothing has changed since the last checkpoint. Before any progress, it saves only if
  /// `even_at_start` is set.
  void save(const TrainedState* trained, bool even_at_start = false);
  /// Updates the report. save() does this too, unless it would take over 5% of the run's time.
  void report() const;

 private:
  /// Returns the step and, before the first step, a count of what has been scored.
  [[nodiscard]] std::pair<int64_t, int64_t> progress() const;
  [[nodiscard]] Manifest make_manifest() const;
  void poll_within(double seconds, const TrainedState* trained);
  void write(const TrainedState* trained);

  const OutputConfig& output_;
  bool is_private_;
  Disclosure disclosure_;
  RunFolder& folder_;
  Group& group_;
  const RunState& state_;
  const Reference& reference_;
  TeacherArchive* teacher_ = nullptr;
  Manifest manifest_;
  Json data_summary_;
  double seconds_between_;
  std::pair<int64_t, int64_t> saved_;
  bool has_saved_ = false;
  Stopwatch since_saved_;
  Stopwatch since_reported_;
  double report_seconds_ = 0;  ///< the time that the last report took
};

}  // namespace prefopt
