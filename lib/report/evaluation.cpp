#include "report/evaluation.h"

#include "base/arithmetic.h"
#include "base/quantities.h"
#include "report/statistics.h"

namespace prefopt {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 2> kAccuracies{
    {{"rewards/accuracies", "reward accuracy"}, {"preference_accuracy", "preference accuracy"}}};

/// How many more tokens the chosen answer has than the rejected one.
int64_t lead_of(const Example* pair) { return std::ssize(pair->answers[0]) - std::ssize(pair->answers[1]); }

std::vector<double> column_of(std::span<const Json> results, const std::string& name) {
  std::vector<double> column;
  for (const Json& result : results) column.push_back(result.at(name).get<double>());
  return column;
}

void add_accuracy(Json& metrics, const std::string& key, BatchView pairs, const std::vector<double>& wins) {
  std::map<uint64_t, Cluster> by_prompt;
  Cluster longer;
  Cluster shorter;
  for (size_t index = 0; index < pairs.size(); ++index) {
    const auto count = [&](Cluster& cluster) {
      cluster.wins += wins[index] > 0 ? 1 : 0;
      ++cluster.pairs;
    };
    count(by_prompt[pairs[index]->prompt_key]);
    if (const int64_t lead = lead_of(pairs[index]); lead != 0) count(lead > 0 ? longer : shorter);
  }
  std::vector<Cluster> clusters;
  for (const auto& entry : by_prompt) clusters.push_back(entry.second);
  const auto [low, high] = wilson_interval(clusters);
  metrics[key + "_low"] = low;
  metrics[key + "_high"] = high;
  if (longer.pairs > 0) metrics[key + "_chosen_longer"] = ratio(longer.wins, longer.pairs);
  if (shorter.pairs > 0) metrics[key + "_chosen_shorter"] = ratio(shorter.wins, shorter.pairs);
  metrics["eval_data/prompts"] = clusters.size();
  metrics["eval_data/chosen_longer"] = longer.pairs;
  metrics["eval_data/chosen_shorter"] = shorter.pairs;
  // Between answers of equal length, a baseline that picks by length can only toss a coin.
  const double edge = ratio(longer.pairs - shorter.pairs, 2 * std::ssize(pairs));
  metrics["eval_baseline/longer"] = 0.5 + edge;
  metrics["eval_baseline/shorter"] = 0.5 - edge;
}

}  // namespace

Json summarize_evaluation(BatchView examples, std::span<const Json> results, int64_t divisor) {
  Json metrics;
  for (const auto& entry : results.front().items()) {
    double sum = 0;
    for (const double value : column_of(results, entry.key())) sum += value;
    metrics["eval_" + entry.key()] =
        sum / static_cast<double>(entry.key() == "loss" ? divisor : std::ssize(results));
  }
  metrics["eval_data/rows"] = results.size();
  if (!metrics.contains("eval_rewards/margins")) return metrics;
  for (const int percentile : {10, 50, 90}) {
    metrics[fmt::format("eval_rewards/margins_p{}", percentile)] =
        quantile(column_of(results, "rewards/margins"), percentile / 100.0);
  }
  for (const auto& [name, label] : kAccuracies)
    add_accuracy(metrics, fmt::format("eval_{}", name), examples, column_of(results, name));
  return metrics;
}

std::string list_pairs(BatchView examples, std::span<const Json> results, const Tokenizer& tokenizer) {
  constexpr std::array kSides{"chosen", "rejected"};
  std::string lines;
  for (size_t index = 0; const Example* example : examples) {
    Json line{{"row", example->row}};
    line.update(results[index++]);
    for (size_t side = 0; const TokenSpan answer : example->answers)
      line[fmt::format("tokens/{}", kSides.at(side++))] = answer.size();
    line["prompt"] = tokenizer.decode(example->prompt);
    for (size_t side = 0; const TokenSpan answer : example->answers)
      line[kSides.at(side++)] = tokenizer.decode(answer);
    lines += dump_json(line) + "\n";
  }
  return lines;
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

Findings describe_evaluation(const Json& metrics) {
  const auto has = [&](const std::string& name) { return metrics.contains("eval_" + name); };
  const auto value = [&](const std::string& name) { return member_or<double>(metrics, "eval_" + name, NAN); };
  Findings findings;
  const auto add = [&](std::string_view label, const std::string& name, const std::string& text) {
    if (has(name)) findings.emplace_back(label, text);
  };
  add("loss", "loss", fmt::format("{:.4f}", value("loss")));
  for (const auto& [key, label] : kAccuracies) {
    const std::string name = key;
    // Where the model is its reference, every pair is a tie.
    if (name.starts_with("rewards/") && value("rewards/chosen") == 0 && value("rewards/rejected") == 0)
      continue;
    const std::string interval =
        fmt::format(" ({:.1f} to {:.1f})", 100 * value(name + "_low"), 100 * value(name + "_high"));
    add(label, name, percent(value(name)) + (has(name + "_low") ? interval : ""));
    for (const std::string side : {"longer", "shorter"}) {
      add(fmt::format("{}, chosen {}", label, side), name + "_chosen_" + side,
          fmt::format("{} of {:.0f}", percent(value(name + "_chosen_" + side)),
                      value("data/chosen_" + side)));
    }
  }
  for (const std::string side : {"longer", "shorter"})
    add("always picking the " + side, "baseline/" + side, percent(value("baseline/" + side)));
  add("reward margin, mean", "rewards/margins", fmt::format("{:.3g}", value("rewards/margins")));
  add("reward margin, p10 / p50 / p90", "rewards/margins_p50",
      fmt::format("{:.3g} / {:.3g} / {:.3g}", value("rewards/margins_p10"), value("rewards/margins_p50"),
                  value("rewards/margins_p90")));
  for (const std::string side : {"chosen", "rejected"})
    add("log-prob of the " + side, "logps/" + side, fmt::format("{:.4g}", value("logps/" + side)));
  add("NLL of the chosen", "nll_loss", fmt::format("{:.4f}", value("nll_loss")));
  add("held-out rows", "data/rows",
      fmt::format("{:.0f}", value("data/rows")) +
          (has("data/prompts") ? ", of " + counted(std::llround(value("data/prompts")), "prompt") : ""));
  return findings;
}

}  // namespace prefopt
