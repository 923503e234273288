#pragma once

#include "base/stopwatch.h"
#include "data/dataset.h"
#include "train/checkpoint/manifest.h"
#include "train/loop.h"
#include "train/model_folder.h"
#include "train/run_folder.h"

namespace prefopt {

/// Writes a checkpoint when one is due, and when the run is asked to stop.
class CheckpointHook final : public Hook {
 public:
  static constexpr double kSecondsBetween = 30 * 60;
  static constexpr double kSecondsWorthSaving = 5 * 60;

  /// `manifest` has what is the same in every checkpoint of the run.
  CheckpointHook(const Config& config, RunFolder& folder, Group& group, const RunState& state,
                 const Dataset& data, Manifest manifest, double seconds_between = kSecondsBetween);

  /// Before the first step, until when a checkpoint holds only the reference's scores. `files` make a model
  /// or an adapter of the weights.
  void attach(const Parameters& parameters, const Optimizer& optimizer, SmallFiles files,
              const StoredType& saved_type);
  /// Adds digests of inputs to those that each checkpoint has.
  void add_inputs(const Json& digests) { manifest_.inputs.update(digests); }
  /// Of one checkpoint, once attached.
  [[nodiscard]] int64_t bytes_needed() const;

  /// A collective for wherever the run may be left. Saves if the clock says so. If any rank has been asked to
  /// stop, saves and throws Stopped.
  void poll() { poll_within(!output_.save_steps || state_.step == 0 ? seconds_between_ : INFINITY); }
  /// The same before a long stretch with no poll(), which is worth a checkpoint sooner.
  void poll_before_break() { poll_within(kSecondsWorthSaving); }
  void on_step(const StepReport& report) override;
  void on_out_of_memory() override { save(); }
  /// Brings the report up to date, as a checkpoint does unless that would take over a twentieth of the time.
  void report() const;

 private:
  /// What a checkpoint would hold now. It is saved again only if that has changed.
  [[nodiscard]] std::pair<int64_t, int64_t> progress() const;
  void poll_within(double seconds);
  void save();

  const OutputConfig& output_;
  bool is_private_;
  RunFolder& folder_;
  Group& group_;
  const RunState& state_;
  const Dataset& data_;
  Manifest manifest_;
  double seconds_between_;
  const Parameters* parameters_ = nullptr;
  const Optimizer* optimizer_ = nullptr;
  SmallFiles files_;
  std::pair<int64_t, int64_t> saved_;
  Stopwatch since_saved_;
  Stopwatch since_reported_;
  double report_seconds_ = 0;  ///< that the last report took
};

}  // namespace prefopt
