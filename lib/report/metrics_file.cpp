#include "report/metrics_file.h"

#include <fstream>

namespace prefopt {

MetricsFile::MetricsFile(const fs::path& path, int64_t step, int64_t evaluated_step) {
  // A kill may have torn the last line, and a crash of the machine may have left anything after it.
  std::string kept;
  std::ifstream earlier(path);
  for (std::string text; std::getline(earlier, text);) {
    const auto line = LargeJson::parse(text, nullptr, false);
    if (!line.is_object() || !member(line, "step").is_number()) continue;
    if (line["step"] <= (line.contains("eval_loss") ? evaluated_step : step)) kept += text + "\n";
  }
  write_file_atomically(path, kept);
  file_.emplace(path, File::Mode::append);
}

}  // namespace prefopt
