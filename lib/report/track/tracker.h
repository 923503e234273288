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
  void finish(RunStatus status);
  /// Sends what the server lacks of a finished run, with no time limit.
  void catch_up();

 private:
  /// Updates the server. Returns the error message, or an empty string on success.
  std::string try_to_update(RunStatus status);
  void follow(const std::stop_token& stop);

  std::string url_;
  /// Whether all is sent at the end. In a private run, the lines' timing would leak facts about its rows.
  bool waits_for_the_end_;
  bool has_started_ = false;
  std::atomic<std::chrono::steady_clock::time_point> deadline_ = std::chrono::steady_clock::time_point::max();
  TrackedRun run_;
  std::jthread thread_;
};

}  // namespace prefopt
