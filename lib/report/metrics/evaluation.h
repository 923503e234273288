#pragma once

#include "data/dataset/dataset.h"
#include "data/text/tokenizer.h"

// Summaries of the held-out examples' results. Each result is an object with a `loss` and metrics.
namespace prefopt {

/// The `eval_` metrics. The summed loss is divided by `divisor`. An undefined metric, such as the accuracy on
/// no pairs, is left out.
Json summarize_evaluation(BatchView examples, std::span<const Json> results, int64_t divisor);

/// The `eval_` metrics of all held-out examples. With several sources, each one's follow as
/// `eval_sources/NAME/`.
Json summarize_held_out(Dataset& data, std::span<const Json> results,
                        const std::function<int64_t(BatchView)>& divisor);
/// Each source's name with its metrics, which are named as the pooled ones are.
using SourceMetrics = std::vector<std::pair<std::string, Json>>;
SourceMetrics split_by_source(const Json& metrics);
/// The metrics of the source with that name, or an empty object.
Json of_source(const SourceMetrics& sources, const std::string& name);

/// Thumbs have no pairs, so their `rewards/margins` is the difference of the two kinds' mean rewards.
void add_margin_of_thumbs(Json& metrics, const std::string& prefix = "");

inline constexpr std::string_view kPairsSignature = "{\"row\":";
/// A line of JSON for each example, with its texts as the model sees them.
std::string list_pairs(BatchView examples, std::span<const Json> results, const Tokenizer& tokenizer);

/// Pairs of a label and a value, for display.
using FactList = std::vector<std::pair<std::string, std::string>>;
FactList describe_evaluation(const Json& metrics);
/// An accuracy with its interval, such as "61.0% (55.2 to 66.5)". `name` is the metric's, without "eval_".
/// Empty if it is absent or means nothing.
std::string describe_accuracy(const Json& metrics, const std::string& name);

/// A share as a percentage, such as "61.0%".
std::string percent(double share);

/// Held-out metrics with their intervals widened, for a step that was chosen among `count` on the same rows.
Json as_best_of(Json metrics, int64_t count);

}  // namespace prefopt
