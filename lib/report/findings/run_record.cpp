#include "report/findings/run_record.h"

#include <cmath>

#include "config/held_out_metric.h"
#include "report/findings/local_paths.h"
#include "report/metrics/metrics_file.h"
#include "report/run_files.h"
#include "report/run_results.h"
#include "report/metrics/statistics.h"

namespace prefopt {

RunRecord::RunRecord(const fs::path& folder, Config its_config, const Json& its_summary)
    : config(std::move(its_config)),
      summary(in_json_file(folder / run_files::kSummary, [&] { return read_record<Summary>(its_summary); })) {
  const fs::path whole = fs::absolute(folder).lexically_normal();
  name = (whole.has_filename() ? whole : whole.parent_path()).filename();
  remove_secrets(config.online);
  const HeldOutMetric ranking(config);
  double best = NAN;
  unread_lines = read_metrics(folder / run_files::kMetrics, [&](const Json& line) {
    const auto step = line["step"].get<double>();
    last_step = std::max(last_step, static_cast<int64_t>(std::clamp(step, 0.0, 1e15)));
    if (is_evaluation(line)) (step == 0 ? first_evaluation : last_evaluation) = line;
    if (const Json& value = member(line, ranking.name); value.is_number() && ranking.beats(value, best)) {
      best = value;
      best_evaluation = line;
    }
    for (const auto& [metric, value] : line.items()) {
      if (value.is_number()) series_[metric].push_back({step, value.get<double>()});
    }
  });
  if (summary.best && summary.best->metrics.is_object()) {
    best_evaluation = summary.best->metrics;
    best_evaluation["step"] = summary.best->step;
  }
}

RunRecord RunRecord::as_of_best() const {
  RunRecord earlier = *this;
  earlier.last_step = member_or<int64_t>(best_evaluation, "step", 0);
  earlier.last_evaluation = best_evaluation;
  earlier.summary.answers.reset();
  earlier.summary.samples.reset();
  earlier.summary.dtype.reset();
  earlier.summary.stopped_early.reset();
  for (auto& entry : earlier.series_)
    std::erase_if(entry.second,
                  [&](const Point& point) { return point.step > static_cast<double>(earlier.last_step); });
  return earlier;
}

RunRecord RunRecord::read(const std::string& folder) {
  const fs::path path = expand_home(folder);
  if (std::error_code unreadable; !fs::is_directory(path, unreadable) || !is_run_folder(path))
    throw InputError("{} is not a run's folder; name one that `prefopt train` wrote, such as runs/quickstart",
                     folder);
  const fs::path summary_path = path / run_files::kSummary;
  const Json summary = fs::exists(summary_path) ? read_json_object(summary_path) : Json::object();
  if (member(summary, "format_version") > run_files::kFormat)
    throw InputError("{}: a later prefopt wrote this; upgrade prefopt", summary_path.string());
  return {path, load_config(path / run_files::kConfig), summary};
}

std::vector<RunRecord> read_runs(const std::vector<std::string>& folders) {
  std::vector<RunRecord> runs;
  std::map<std::string, int> uses;
  for (const std::string& folder : folders) ++uses[runs.emplace_back(RunRecord::read(folder)).name];
  for (size_t index = 0; index < runs.size(); ++index) {
    if (uses[runs[index].name] > 1) runs[index].name = folders[index];
  }
  return runs;
}

const Series& RunRecord::series(const std::string& metric) const {
  static const Series none;
  const auto found = series_.find(metric);
  return found == series_.end() ? none : found->second;
}

Change RunRecord::change_of(const std::string& metric) const {
  std::vector<double> values;
  for (const Point& point : series(metric)) values.push_back(point.value);
  const size_t fifth = (values.size() + 4) / 5;
  return {mean(std::span(values).first(fifth)), mean(std::span(values).last(fifth))};
}

double RunRecord::data_count(const std::string& pointer) const {
  const Json::json_pointer place(pointer);
  const Json& data = summary.data;
  return data.contains(place) && data[place].is_number() ? data[place].get<double>() : NAN;
}

}  // namespace prefopt
