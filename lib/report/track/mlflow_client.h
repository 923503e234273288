#pragma once

#include <functional>

#include "base/json/json.h"
#include "config/choices.h"

namespace prefopt {

enum class RunStatus : uint8_t { running, finished, killed, failed };
constexpr auto words_of(RunStatus /*any*/) { return std::array{"RUNNING", "FINISHED", "KILLED", "FAILED"}; }

/// The calls of MLflow's REST API that a run needs. Each throws a RunError if the server fails or refuses.
class MlflowClient {
 public:
  /// The server's limits for one request.
  static constexpr size_t kMostParams = 100;
  static constexpr size_t kMostMetrics = 1000;

  /// A request is cancelled once `is_abandoned` is true. Credentials come from MLFLOW_ variables.
  MlflowClient(std::string url, std::function<bool()> is_abandoned);

  /// The server's address, with no slash at its end.
  [[nodiscard]] const std::string& url() const { return url_; }

  /// Creates a run, and its experiment if there is none of that name. Returns the run's id.
  [[nodiscard]] std::string create_run(const std::string& experiment, const std::string& name,
                                       int64_t time) const;
  /// Sends a batch of entries. `kind` is "params" or "metrics".
  void log_batch(const std::string& run, const char* kind, const Json& entries) const;
  void set_status(const std::string& run, RunStatus status, int64_t time) const;

 private:
  /// A POST, or a GET if `body` is null. Returns null if the server's error code is `expected_error`.
  Json call(const std::string& method, const Json& body, std::string_view expected_error = "") const;
  [[nodiscard]] std::string experiment_id(const std::string& name) const;

  std::string url_;
  std::function<bool()> is_abandoned_;
  std::string token_;
  std::string user_;
  std::string password_;
};

}  // namespace prefopt
