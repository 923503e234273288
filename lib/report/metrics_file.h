#pragma once

#include <optional>

#include "report/event_file.h"

namespace prefopt {

/// A run's `metrics.jsonl`, and the same for TensorBoard. Each line reaches both at once; a value that is not
/// finite is written as null.
class MetricsFile {
 public:
  /// One that drops every line, for the ranks after the first.
  MetricsFile() = default;
  /// Keeps the lines that the run's folder has of the steps up to `step`, and of the evaluations up to
  /// `evaluated_step`. `is_timed` is as for EventFile.
  MetricsFile(const fs::path& folder, int64_t step, int64_t evaluated_step, bool is_timed);

  void append(const Json& line);

 private:
  std::optional<File> file_;
  std::optional<EventFile> events_;
};

/// Calls `take` with each line of such a file, if there is one. Returns how many could not be read: a kill
/// may have torn the last, and a crash of the machine may have left anything after it.
int64_t read_metrics(const fs::path& path, const std::function<void(const Json&)>& take);

}  // namespace prefopt
