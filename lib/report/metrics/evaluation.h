#pragma once

#include "data/dataset/dataset.h"
#include "data/text/tokenizer.h"

// Summaries of the held-out examples' results. Each result is an object with a `loss` and metrics.
namespace prefopt {

struct Evaluation {
  Json metrics;
  /// Each held-out example's `loss` and metrics. Under GRPO and RLOO, each prompt's mean `reward`.
  std::vector<Json> results;
};

/// The `eval_` metrics. The summed loss is divided by `divisor`. Undefined metrics are left out.
Json summarize_evaluation(BatchView examples, std::span<const Json> results, int64_t divisor);
/// The `eval_` metrics of all held-out examples. Several sources also get theirs, as `eval_sources/NAME/`.
Json summarize_held_out(Dataset& data, std::span<const Json> results,
                        const std::function<int64_t(BatchView)>& divisor);
/// Each source's name with its metrics, which are named as the pooled ones are.
using SourceMetrics = std::vector<std::pair<std::string, Json>>;
SourceMetrics split_by_source(const Json& metrics);
/// The metrics of the source with that name, or an empty object.
Json metrics_of_source(const SourceMetrics& sources, const std::string& name);

/// Adds `rewards/margins` for thumbs, which have no pairs: the mean reward of up minus that of down.
void add_margin_of_thumbs(Json& metrics, const std::string& prefix = "");

inline constexpr std::string_view kPairsSignature = "{\"row\":";
/// A line of JSON for each example, with its texts as the model sees them.
std::string list_pairs(BatchView examples, std::span<const Json> results, const Tokenizer& tokenizer);

/// Pairs of a label and a value, for display.
using FactList = std::vector<std::pair<std::string, std::string>>;
FactList describe_evaluation(const Json& metrics);
/// Formats the metric "eval_" + `name` with its interval. Empty if it is absent, or if every pair is a tie.
std::string describe_accuracy(const Json& metrics, const std::string& name);

/// A share as a percentage, such as "61.0%".
std::string percent(double share);
/// Formats the share `name` with its interval, as in "61.0% (55.2 to 66.5)". `value` looks up a metric.
std::string percent_with_interval(const std::function<double(std::string)>& value, const std::string& name);

/// Widens the metrics' intervals, for a step that was chosen as the best of `count` on the same rows.
Json widen_for_best_of(Json metrics, int64_t count);

}  // namespace prefopt
