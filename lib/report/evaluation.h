#pragma once

#include "data/example.h"
#include "text/tokenizer.h"

// What is made of held-out examples' results: an object for each, with its `loss` and its metrics.
namespace prefopt {

/// The `eval_` metrics. The summed loss is divided by `divisor`. One that is undefined, such as the accuracy
/// on no pairs, is left out.
Json summarize_evaluation(BatchView examples, std::span<const Json> results, int64_t divisor);

inline constexpr std::string_view kPairsSignature = "{\"row\":";
/// A line of JSON for each example, with its texts as the model sees them.
std::string list_pairs(BatchView examples, std::span<const Json> results, const Tokenizer& tokenizer);

/// Labels and values for people, of those `eval_` metrics that there are.
using Findings = std::vector<std::pair<std::string, std::string>>;
Findings describe_evaluation(const Json& metrics);

/// "61.0%".
std::string percent(double share);

}  // namespace prefopt
