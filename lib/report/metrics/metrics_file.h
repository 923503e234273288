#pragma once

#include <optional>

#include "report/disclosure.h"
#include "report/metrics/event_file.h"

namespace prefopt {

/// Writes a run's metrics to `metrics.jsonl` and to TensorBoard. A value that is not finite becomes null.
class MetricsFile {
 public:
  MetricsFile(fs::path folder, Disclosure disclosure) : folder_(std::move(folder)), disclosure_(disclosure) {}

  /// Opens the file, and drops the steps after `step`, the evaluations after `evaluated_step` and the rounds
  /// after `rounds`. Only rank 0 calls this, so other ranks write nothing.
  void open(int64_t step, int64_t evaluated_step, int64_t rounds = 0);
  [[nodiscard]] const Disclosure& disclosure() const { return disclosure_; }
  /// Writes as much of a line as the run may disclose.
  void append(const Json& line);

 private:
  fs::path folder_;
  Disclosure disclosure_;
  std::optional<File> file_;
  std::optional<EventFile> events_;
};

/// Calls `take` with each line of a metrics file, if the file exists. Returns the number of unreadable lines,
/// which a kill or a crash may leave at the end.
int64_t read_metrics(const fs::path& path, const std::function<void(const Json&)>& take);

}  // namespace prefopt
