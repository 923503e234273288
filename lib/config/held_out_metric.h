#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "config/config.h"
#include "config/objectives.h"

namespace prefopt {

/// The prefix of the metrics of one source of `data.eval`, as in `eval_sources/NAME/loss`.
inline constexpr std::string_view kSourceMetrics = "eval_sources/";

/// The metric by which a run's best step is chosen.
struct HeldOutMetric {
  static constexpr std::array<std::string_view, 10> kKinds{
      "loss",           "nll_loss",        "rewards/accuracies", "preference_accuracy",
      "label_accuracy", "rewards/margins", "logps/chosen",       "reward",
      "pass_rate",      "agreement"};

  explicit HeldOutMetric(const Config& config)
      : name(config.output.keep_best.value_or(is_policy_gradient(config.objective) ? "eval_reward"
                                                                                   : "eval_loss")) {}

  /// Whether a metric of that name can rank the steps.
  static bool can_rank(std::string_view name) {
    if (!name.starts_with("eval_")) return false;
    const size_t start =
        name.starts_with(kSourceMetrics) ? name.find('/', kSourceMetrics.size()) : name.find('_');
    return std::ranges::count(kKinds, name.substr(start + 1)) > 0;
  }

  /// Whether `value` is strictly better than `best`. So the earliest of equal steps stays the best.
  [[nodiscard]] bool beats(double value, double best) const {
    return std::isfinite(value) &&
           (std::isnan(best) || (name.ends_with("loss") ? value < best : value > best));
  }

  std::string name;
};

}  // namespace prefopt
