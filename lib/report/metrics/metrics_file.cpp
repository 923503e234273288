#include "report/metrics/metrics_file.h"

#include "base/os/text_file.h"
#include "base/text/unicode.h"
#include "report/run_files.h"
#include "report/run_results.h"

namespace prefopt {

void MetricsFile::open(int64_t step, int64_t evaluated_step, int64_t rounds) {
  const fs::path path = folder_ / run_files::kMetrics;
  EventFile& events = events_.emplace(folder_ / run_files::kTensorBoard, disclosure_.allows_times());
  std::string kept;
  read_metrics(path, [&](const Json& line) {
    if (line["step"] > (is_evaluation(line) ? evaluated_step : step)) return;
    if (line.contains("online/round") && line["online/round"] > rounds) return;
    kept += dump_json(line) + "\n";
    events.append(line);
  });
  write_file_atomically(path, kept);
  file_.emplace(path, File::Mode::append);
}

void MetricsFile::append(const Json& line) {
  const Json disclosed = disclosure_.metrics(line);
  if (file_) file_->write(dump_json(disclosed) + "\n");
  if (events_) events_->append(disclosed);
}

int64_t read_metrics(const fs::path& path, const std::function<void(const Json&)>& take) {
  constexpr size_t kLongestLine = size_t{16} << 20;
  if (!fs::exists(path)) return 0;
  LineReader lines(path, kLongestLine);
  int64_t unread = 0;
  for (bool is_past_text = false; !is_past_text;) {
    Json line;
    try {
      is_past_text = true;
      const auto text = lines.next();
      if (!text) break;
      is_past_text = false;
      if (trim(*text).empty()) continue;
      line = parse_json(*text);
    } catch (const InputError&) {
      line = nullptr;
    }
    if (member(line, "step").is_number()) {
      take(line);
    } else {
      ++unread;
    }
  }
  return unread;
}

}  // namespace prefopt
