#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/json/json.h"
#include "base/stopwatch.h"

namespace prefopt {

/// Measures where one thread's time goes, by phase and by op, for as long as it exists. On a GPU it waits for
/// the device before and after each, so a profiled run is slower there.
class Profile {
 public:
  explicit Profile(bool on_gpu);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// The times of `phases` and `ops`, the slowest first. Only the ops of training phases count.
  [[nodiscard]] Json summary() const;

 private:
  friend class Phase;
  friend class TimedOp;

  struct Total {
    double seconds = 0;
    int64_t calls = 0;
    double operations = 0;
  };
  struct OpenPhase {
    std::string_view name;
    bool trains = false;
  };

  void wait_for_device() const;
  /// Adds the elapsed time to the current phase, starts `next`, and returns the phase that ended.
  OpenPhase switch_to(OpenPhase next);

  bool on_gpu_;
  bool in_op_ = false;
  OpenPhase phase_;
  Stopwatch in_phase_;
  double training_seconds_ = 0;
  std::map<std::string_view, Total> phases_;
  std::map<std::string_view, Total> ops_;
};

/// Marks a scope as a phase of the run, for NVTX and for the Profile if there is one. A phase's time leaves
/// out the phases nested in it. `name` must be a literal.
class Phase {
 public:
  /// Evaluation and saving are `aside`: `train_seconds` leaves them out.
  enum class Kind : uint8_t { training, aside };

  explicit Phase(const char* name, Kind kind = Kind::training);
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase();

 private:
  Profile::OpenPhase outer_;
};

/// Marks a scope as one call of an op, unless it is within another. `name` must be a literal.
class TimedOp {
 public:
  explicit TimedOp(const char* name, double operations = 0);
  TimedOp(const TimedOp&) = delete;
  TimedOp& operator=(const TimedOp&) = delete;
  ~TimedOp();

 private:
  Profile::Total* total_ = nullptr;
  Stopwatch stopwatch_;
};

/// Formats Profile::summary() as a table of phases and a table of ops.
std::string describe_profile(const Json& summary);

}  // namespace prefopt
