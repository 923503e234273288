#pragma once

#include <atomic>
#include <thread>

#include "report/track/tracked_run.h"

namespace prefopt {

/// Keeps `output.mlflow` up to date from a thread of its own. A failure is only a warning.
class Tracker {
 public:
  Tracker(const Config& config, const fs::path& folder);

  /// Starts to follow the metrics, once the run has claimed its folder.
  void start();
  /// Sends the rest and the status, for ten seconds at most. Does nothing before start().
  void finish(const std::string& status);
  /// Sends what the server lacks of a finished run, for as long as that takes.
  void catch_up();

 private:
  /// Returns why it failed; empty if it did not.
  std::string try_to_update(const std::string& status);
  void follow(const std::stop_token& stop);

  std::string url_;
  /// The times at which its lines arrived would tell of a private run's rows, so all are sent at its end.
  bool waits_for_the_end_;
  bool has_started_ = false;
  std::atomic<std::chrono::steady_clock::time_point> deadline_ = std::chrono::steady_clock::time_point::max();
  TrackedRun run_;
  std::jthread thread_;
};

}  // namespace prefopt
