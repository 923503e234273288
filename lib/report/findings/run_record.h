#pragma once

#include <map>

#include "base/json/json.h"
#include "config/config.h"
#include "config/objectives.h"
#include "report/summary.h"

namespace prefopt {

struct Point {
  double step;
  double value;
};
using Series = std::vector<Point>;

/// A metric's mean over the first and over the last fifth of the logged steps. NaN if the run lacks it.
struct Change {
  double first;
  double last;
};

/// What a sweep stores in the folder of one of its runs.
struct TrialRecord {
  static constexpr int kFormat = 1;

  /// Reads the record of the run in `folder`. It is empty if there is none.
  static TrialRecord read(const fs::path& folder);
  void write(const fs::path& folder) const;

  std::vector<Json> rungs;  ///< the held-out metrics at each rung that the run has reached, with their `step`
  std::string failure;      ///< why its last attempt failed, if it did
};

/// A run's config, summary and metrics, as read from its folder. The run need not have finished.
struct RunRecord {
  /// Reads the metrics. For an unfinished run, `its_summary` has no `steps` and may be empty.
  RunRecord(const fs::path& folder, Config its_config, const Json& its_summary);
  /// Reads the config, the summary and the metrics from a run's folder.
  static RunRecord read(const std::string& folder);

  [[nodiscard]] bool is_finished() const { return summary.steps.has_value(); }
  [[nodiscard]] const Json& latest_evaluation() const {
    return last_evaluation.empty() ? first_evaluation : last_evaluation;
  }
  /// The evaluation of the model that the run's name stands for: its `best/`, or else its latest.
  [[nodiscard]] const Json& final_evaluation() const {
    return summary.best ? best_evaluation : last_evaluation;
  }
  /// The held-out values of the metric that the run leads with: the reward under GRPO and RLOO, or the loss.
  [[nodiscard]] const Series& held_out_series() const {
    return series(is_policy_gradient(config.objective) ? "eval_reward" : "eval_loss");
  }
  /// A metric's finite values. Empty if the run has none.
  [[nodiscard]] const Series& series(const std::string& metric) const;
  [[nodiscard]] Change change_of(const std::string& metric) const;
  /// The number at a JSON pointer into Summary::data, or NaN.
  [[nodiscard]] double data_count(const std::string& pointer) const;
  /// The run as it was at the step that `best/` holds.
  [[nodiscard]] RunRecord as_of_best() const;

  std::string name;
  Config config;
  Summary summary;
  TrialRecord trial;
  int64_t last_step = 0;
  Json first_evaluation = Json::object();  ///< the evaluation at step 0
  Json last_evaluation = Json::object();   ///< the latest evaluation after step 0
  /// The evaluation that is best by `output.keep_best`, or else by the loss.
  Json best_evaluation = Json::object();
  int64_t unread_lines = 0;

 private:
  std::map<std::string, Series> series_;
};

/// Reads several runs. A sweep's folder stands for the runs in it. Runs whose folders have the same name are
/// named by their paths.
std::vector<RunRecord> read_runs(const std::vector<std::string>& named);

}  // namespace prefopt
