#pragma once

#include <optional>

#include "report/disclosure.h"
#include "report/metrics/event_file.h"

namespace prefopt {

/// A run's `metrics.jsonl`, and the same for TensorBoard. Each line reaches both at once; a value that is not
/// finite is written as null.
class MetricsFile {
 public:
  MetricsFile(fs::path folder, Disclosure disclosure) : folder_(std::move(folder)), disclosure_(disclosure) {}

  /// Opens the file, and keeps its lines of the steps up to `step` and of the evaluations up to
  /// `evaluated_step`, and of the first `rounds`. Only the first rank calls this, and so the others drop
  /// every line.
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

/// Calls `take` with each line of a metrics file, if it exists. Returns how many lines could not be read: a
/// kill may have torn the last, and a crash of the machine may have left anything after it.
int64_t read_metrics(const fs::path& path, const std::function<void(const Json&)>& take);

}  // namespace prefopt
