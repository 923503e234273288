#pragma once

#include <optional>

#include "base/files.h"
#include "base/json.h"

namespace prefopt {

/// `metrics.jsonl`. Each line reaches the file at once; a value that is not finite is written as null.
class MetricsFile {
 public:
  /// One that drops every line, for the ranks after the first.
  MetricsFile() = default;
  /// Keeps the lines that the file has of the steps up to `step`, and of the evaluations up to
  /// `evaluated_step`.
  MetricsFile(const fs::path& path, int64_t step, int64_t evaluated_step);

  void append(const Json& line) {
    if (file_) file_->write(dump_json(line) + "\n");
  }

 private:
  std::optional<File> file_;
};

}  // namespace prefopt
