#include "report/findings/run_record.h"

#include <cmath>
#include <set>

#include "config/held_out_metric.h"
#include "report/findings/local_paths.h"
#include "report/metrics/metrics_file.h"
#include "report/metrics/statistics.h"
#include "report/run_files.h"
#include "report/run_results.h"

namespace prefopt {

TrialRecord TrialRecord::read(const fs::path& folder) {
  const fs::path path = folder / run_files::kTrial;
  if (!fs::exists(path)) return {};
  const Json stored = read_json_object(path);
  return in_json_file(path, [&] {
    if (stored.at("format_version") > kFormat)
      throw InputError("a later prefopt wrote this; upgrade prefopt");
    for (const Json& rung : stored.at("rungs")) static_cast<void>(rung.at("step").get<int64_t>());
    return TrialRecord{stored.at("rungs"), stored.at("failure")};
  });
}

void TrialRecord::write(const fs::path& folder) const {
  write_file_atomically(
      folder / run_files::kTrial,
      dump_json({{"format_version", kFormat}, {"rungs", rungs}, {"failure", failure}}) + "\n");
}

RunRecord::RunRecord(const fs::path& folder, Config its_config, const Json& its_summary)
    : config(std::move(its_config)),
      summary(in_json_file(folder / run_files::kSummary, [&] { return read_record<Summary>(its_summary); })),
      trial(TrialRecord::read(folder)) {
  const fs::path whole = fs::absolute(folder).lexically_normal();
  name = (whole.has_filename() ? whole : whole.parent_path()).filename();
  remove_secrets(config.online);
  const HeldOutMetric ranking(config);
  double best = NAN;
  const auto take = [&](const Json& line) {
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
  };
  unread_lines = read_metrics(folder / run_files::kMetrics, take);
  // A run that a sweep has stopped has no later evaluation than that of its last rung.
  for (const Json& rung : is_finished() ? std::vector<Json>() : trial.rungs) {
    if (rung["step"] > member_or<int64_t>(last_evaluation, "step", 0)) take(rung);
  }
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

std::vector<RunRecord> read_runs(const std::vector<std::string>& named) {
  std::vector<std::string> folders;
  for (const std::string& folder : named) {
    std::set<std::string> within;
    std::error_code unreadable;
    for (const fs::path& path : fs::directory_iterator(expand_home(folder), unreadable)) {
      if (fs::is_directory(path, unreadable) && is_run_folder(path)) within.insert(path);
    }
    if (within.empty() || is_run_folder(expand_home(folder))) within = {folder};
    folders.insert(folders.end(), within.begin(), within.end());
  }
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
