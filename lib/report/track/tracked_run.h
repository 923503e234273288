#pragma once

#include "config/config.h"
#include "report/track/mlflow_client.h"

namespace prefopt {

/// A run's copy on an MLflow server. A file in the run's folder holds its id and what was sent, for a resume.
class TrackedRun {
 public:
  TrackedRun(Config config, fs::path folder, std::function<bool()> is_abandoned);

  /// Sends all that the server lacks, and then the status. The call may be repeated after a RunError.
  void update(RunStatus status);

 private:
  void send_settings();
  void send_metrics();
  void save() const;

  Config config_;
  fs::path folder_;
  MlflowClient client_;
  Json state_;
  int64_t read_bytes_ = 0;  ///< the bytes of `metrics.jsonl` that are sent
  int64_t time_ = 0;        ///< the time of the current update, in milliseconds
};

}  // namespace prefopt
