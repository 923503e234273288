#pragma once

#include "config/config.h"
#include "report/track/mlflow_client.h"

namespace prefopt {

/// A run's copy on an MLflow server. A file in the run's folder says which it is and how much it has, so that
/// a later process carries on with it.
class TrackedRun {
 public:
  TrackedRun(Config config, fs::path folder, std::function<bool()> is_abandoned);

  /// Sends all that the server lacks, and then the status. After a RunError it may be called again.
  void update(const std::string& status);

 private:
  void send_settings();
  void send_metrics();
  void save() const;

  Config config_;
  fs::path folder_;
  MlflowClient client_;
  Json state_;
  int64_t read_bytes_ = 0;  ///< of `metrics.jsonl`
  int64_t time_ = 0;        ///< of the current update, in milliseconds
};

}  // namespace prefopt
