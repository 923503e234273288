#pragma once

#include "base/files.h"
#include "base/json.h"

namespace prefopt {

/// `metrics.jsonl`. Each line reaches the file at once; a value that is not finite is written as null.
class MetricsFile {
 public:
  explicit MetricsFile(const fs::path& path) : file_(path, File::Mode::write) {}

  void append(const Json& line) { file_.write(dump_json(line) + "\n"); }

 private:
  File file_;
};

}  // namespace prefopt
