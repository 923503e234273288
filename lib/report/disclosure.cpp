#include "report/disclosure.h"

#include <algorithm>
#include <array>
#include <span>

namespace prefopt {
namespace {

// Each key below depends only on the config, the machine, the number of units, the public rows of
// `data.eval`, the ledger or the noised weights. A key that ends in an underscore is a prefix.

constexpr auto kPublicMetrics =
    std::to_array<std::string_view>({"step", "epoch", "learning_rate", "privacy/epsilon", "eval_"});

// clang-format off
constexpr auto kPublicSummary = std::to_array<std::string_view>({
    "format_version", "versions", "steps", "resumed_from_step", "model", "adapter", "privacy", "logged_warnings",
    "data", "initial_metrics", "final_metrics", "samples", "answers", "best", "stopped_early", "origin", "inputs",
    // The settings that `auto` stood for.
    "effective_batch_size", "batch_size", "gradient_accumulation_steps", "ranks", "shard", "micro_batch_tokens",
    "shared_tokens", "device", "precision", "threads", "padding", "recomputed_layers", "logits_bytes",
    "memory_limit", "learning_rate", "warmup_steps", "max_grad_norm", "dtype", "beta", "prompt_loss",
    "lora_alpha", "trained_parameters", "offload"});
// clang-format on

constexpr auto kPublicData = std::to_array<std::string_view>({"eval_examples", "eval"});

constexpr auto kPublicState =
    std::to_array<std::string_view>({"step", "latest_line", "evaluated_step", "first_evaluation",
                                     "latest_evaluation", "samples", "answers", "best", "has_stopped_early"});

bool is_listed(std::string_view key, std::span<const std::string_view> list) {
  return std::ranges::any_of(list, [&](std::string_view entry) {
    return entry.ends_with('_') ? key.starts_with(entry) : key == entry;
  });
}

Json only_listed(const Json& object, std::span<const std::string_view> list) {
  Json kept = Json::object();
  for (const auto& [key, value] : object.items()) {
    if (is_listed(key, list)) kept[key] = value;
  }
  return kept;
}

}  // namespace

Json Disclosure::metrics(const Json& line) const {
  return hides_data_ ? only_listed(line, kPublicMetrics) : line;
}

Json Disclosure::summary(const Json& summary) const {
  if (!hides_data_) return summary;
  Json kept = only_listed(summary, kPublicSummary);
  if (kept.contains("data")) kept["data"] = only_listed(kept["data"], kPublicData);
  for (const char* key : {"initial_metrics", "final_metrics"}) {
    if (kept.contains(key)) kept[key] = metrics(kept[key]);
  }
  return kept;
}

bool Disclosure::allows_state(std::string_view name) const {
  return !hides_data_ || is_listed(name, kPublicState);
}

}  // namespace prefopt
