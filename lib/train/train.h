#pragma once

#include <optional>
#include <string>

#include "base/json.h"
#include "config/config.h"

namespace prefopt {

/// The version of `summary.json`, and of the `metrics.jsonl` beside it.
inline constexpr int kSummaryFormat = 1;

/// Checks every input, trains, and fills the run's folder. Returns the summary, or nothing if the folder
/// already holds this run, finished.
std::optional<Json> train(const Config& config);

/// A summary's results, for people.
std::string describe_summary(const Json& summary);

}  // namespace prefopt
