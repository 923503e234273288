#include "report/metrics/evaluation.h"

#include <numeric>

#include "base/arithmetic.h"
#include "base/quantities.h"
#include "config/held_out_metric.h"
#include "data/batch/sampler.h"
#include "report/metrics/episode_metrics.h"
#include "report/metrics/statistics.h"

namespace prefopt {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 3> kAccuracies{
    {{"rewards/accuracies", "reward accuracy"},
     {"preference_accuracy", "preference accuracy"},
     {"label_accuracy", "label accuracy"}}};

/// The mean over a row's untied pairs of 1 if the better answer is longer, and -1 if it is shorter.
double length_bias(const Example& example) {
  const auto answers = example.whole_answers();
  int64_t bias = 0;
  int64_t pairs = 0;
  for (const auto& better : answers) {
    for (const auto& worse : answers) {
      if (!(better[0].label > worse[0].label)) continue;
      bias += std::clamp<int64_t>(scored_tokens(better) - scored_tokens(worse), -1, 1);
      ++pairs;
    }
  }
  return ratio(bias, pairs);
}

/// The values of a metric, from the results that have it.
std::vector<double> column_of(std::span<const Json> results, const std::string& name) {
  std::vector<double> column;
  for (const Json& result : results) {
    if (result.contains(name)) column.push_back(result[name].get<double>());
  }
  return column;
}

void add_interval(Json& metrics, const std::string& key, BatchView examples,
                  const std::vector<double>& wins) {
  std::map<uint64_t, Cluster> by_prompt;
  for (size_t index = 0; const Example* example : examples) {
    by_prompt[example->conversation_key].wins += wins[index++];
    ++by_prompt[example->conversation_key].pairs;
  }
  std::vector<Cluster> clusters;
  for (const auto& entry : by_prompt) clusters.push_back(entry.second);
  const auto [low, high] = wilson_interval(clusters);
  metrics[key + "_low"] = low;
  metrics[key + "_high"] = high;
  metrics["eval_data/prompts"] = clusters.size();
}

void add_length_baselines(Json& metrics, const std::string& key, BatchView examples,
                          const std::vector<double>& wins) {
  std::array<Cluster, 2> by_side;
  double total_bias = 0;
  for (size_t index = 0; index < examples.size(); ++index) {
    const double bias = length_bias(*examples[index]);
    total_bias += bias;
    // A list counts for a side only if all of its pairs agree on it.
    if (std::abs(bias) != 1) continue;
    by_side.at(bias > 0 ? 0 : 1).wins += wins[index];
    ++by_side.at(bias > 0 ? 0 : 1).pairs;
  }
  for (size_t index = 0; const std::string side : {"longer", "shorter"}) {
    const auto& [its_wins, pairs] = by_side.at(index++);
    if (pairs > 0) metrics[key + "_chosen_" + side] = its_wins / static_cast<double>(pairs);
    metrics["eval_data/chosen_" + side] = pairs;
  }
  // Between answers of equal length, a baseline that picks by length can only toss a coin.
  const double bias = total_bias / static_cast<double>(2 * examples.size());
  metrics["eval_baseline/longer"] = 0.5 + bias;
  metrics["eval_baseline/shorter"] = 0.5 - bias;
}

}  // namespace

Json summarize_evaluation(BatchView examples, std::span<const Json> results, int64_t divisor) {
  Json metrics;
  for (const Json& result : results) {
    for (const auto& entry : result.items()) {
      if (metrics.contains("eval_" + entry.key())) continue;
      const std::vector<double> column = column_of(results, entry.key());
      metrics["eval_" + entry.key()] =
          std::accumulate(column.begin(), column.end(), 0.0) /
          static_cast<double>(entry.key() == "loss" ? divisor : std::ssize(column));
    }
  }
  metrics["eval_data/rows"] = results.size();
  if (metrics.contains("eval_agreement")) {
    // These are means over all the tokens, as the loss is.
    const std::vector<double> tokens = column_of(results, "length");
    for (const std::string name : {"kl", "agreement"}) {
      metrics["eval_" + name] =
          std::inner_product(tokens.begin(), tokens.end(), column_of(results, name).begin(), 0.0) /
          std::accumulate(tokens.begin(), tokens.end(), 0.0);
    }
  }
  if (metrics.contains("eval_label_accuracy")) {
    add_margin_of_thumbs(metrics, "eval_");
    add_interval(metrics, "eval_label_accuracy", examples, column_of(results, "label_accuracy"));
    const double up = ratio(std::ssize(column_of(results, "rewards/chosen")), std::ssize(results));
    metrics["eval_baseline/commoner_label"] = std::max(up, 1 - up);
  }
  if (!metrics.contains("eval_rewards/accuracies")) return metrics;
  for (const int percentile : {10, 50, 90}) {
    metrics[fmt::format("eval_rewards/margins_p{}", percentile)] =
        quantile(column_of(results, "rewards/margins"), percentile / 100.0);
  }
  for (const auto& [name, label] : kAccuracies) {
    const std::vector<double> wins = column_of(results, name);
    if (wins.empty() || name == std::string_view("label_accuracy")) continue;
    add_interval(metrics, fmt::format("eval_{}", name), examples, wins);
    add_length_baselines(metrics, fmt::format("eval_{}", name), examples, wins);
  }
  return metrics;
}

Json summarize_held_out(Dataset& data, std::span<const Json> results,
                        const std::function<int64_t(BatchView)>& divisor) {
  const Batch examples = batch_of(data.eval);
  Json metrics = summarize_evaluation(examples, results, divisor(examples));
  if (!data.eval_report || data.eval_report->parts.size() < 2) return metrics;
  BatchView left = examples;
  for (int64_t last_row = 0; const SplitReport::Part& part : data.eval_report->parts) {
    last_row += part.rows;
    const BatchView own(left.begin(), std::ranges::upper_bound(left, last_row, {}, &Example::row));
    if (own.empty()) continue;
    const Json its = summarize_evaluation(own, results.last(left.size()).first(own.size()), divisor(own));
    for (const auto& [key, value] : its.items())
      metrics[fmt::format("{}{}/{}", kSourceMetrics, part.name, key.substr(key.find('_') + 1))] = value;
    left = left.subspan(own.size());
  }
  return metrics;
}

SourceMetrics split_by_source(const Json& metrics) {
  SourceMetrics sources;
  for (const auto& [key, value] : metrics.items()) {
    const size_t end = key.find('/', kSourceMetrics.size());
    if (!key.starts_with(kSourceMetrics) || end == std::string::npos) continue;
    const std::string name = key.substr(kSourceMetrics.size(), end - kSourceMetrics.size());
    if (sources.empty() || sources.back().first != name) sources.emplace_back(name, Json::object());
    sources.back().second["eval_" + key.substr(end + 1)] = value;
  }
  return sources;
}

Json metrics_of_source(const SourceMetrics& sources, const std::string& name) {
  for (const auto& [its_name, own] : sources) {
    if (its_name == name) return own;
  }
  return Json::object();
}

void add_margin_of_thumbs(Json& metrics, const std::string& prefix) {
  const Json& chosen = member(metrics, prefix + "rewards/chosen");
  const Json& rejected = member(metrics, prefix + "rewards/rejected");
  if (chosen.is_null() || rejected.is_null() || metrics.contains(prefix + "rewards/margins")) return;
  const double margin = chosen.get<double>() - rejected.get<double>();
  metrics[prefix + "rewards/margins"] = margin;
}

std::string list_pairs(BatchView examples, std::span<const Json> results, const Tokenizer& tokenizer) {
  constexpr std::array kSides{"chosen", "rejected"};
  std::string lines;
  for (size_t index = 0; const Example* example : examples) {
    Json line{{"row", example->row}};
    line.update(results[index++]);
    const auto answers = example->whole_answers();
    const bool is_list = example->facts.is_list;
    for (size_t side = 0; side < answers.size() && !is_list; ++side)
      line[fmt::format("tokens/{}", kSides.at(side))] = scored_tokens(answers[side]);
    line["prompt"] = tokenizer.decode(example->prompt);
    for (size_t side = 0; side < answers.size(); ++side) {
      if (is_list) {
        line["answers"].push_back(tokenizer.decode(answers[side].back()));
        line["scores"].push_back(answers[side][0].label);
      } else {
        line[kSides.at(side)] = tokenizer.decode(answers[side].back());
      }
    }
    if (line.contains("label_accuracy")) line["label"] = example->answers[0].label > 0;
    lines += dump_json(line) + "\n";
  }
  return lines;
}

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string percent_with_interval(const std::function<double(std::string)>& value, const std::string& name) {
  return fmt::format("{} ({:.1f} to {:.1f})", percent(value(name)), 100 * value(name + "_low"),
                     100 * value(name + "_high"));
}

std::string describe_accuracy(const Json& metrics, const std::string& name) {
  const auto value = [&](const std::string& its) { return member_or<double>(metrics, "eval_" + its, NAN); };
  // Where the model is its reference, every pair is a tie.
  const bool all_tie =
      name != "preference_accuracy" && value("rewards/chosen") == 0 && value("rewards/rejected") == 0;
  if (all_tie || !metrics.contains("eval_" + name)) return "";
  return metrics.contains("eval_" + name + "_low") ? percent_with_interval(value, name)
                                                   : percent(value(name));
}

FactList describe_evaluation(const Json& metrics) {
  const auto has = [&](const std::string& name) { return metrics.contains("eval_" + name); };
  const auto value = [&](const std::string& name) { return member_or<double>(metrics, "eval_" + name, NAN); };
  FactList facts = describe_episodes(metrics, "eval_");
  const auto add = [&](std::string_view label, const std::string& name, const std::string& text) {
    if (has(name)) facts.emplace_back(label, text);
  };
  add("loss", "loss", fmt::format("{:.4f}", value("loss")));
  for (const auto& [key, label] : kAccuracies) {
    const std::string name = key, accuracy = describe_accuracy(metrics, name);
    if (accuracy.empty()) continue;
    add(label, name, accuracy);
    for (const std::string side : {"longer", "shorter"}) {
      add(fmt::format("{}, chosen {}", label, side), name + "_chosen_" + side,
          fmt::format("{} of {:.0f}", percent(value(name + "_chosen_" + side)),
                      value("data/chosen_" + side)));
    }
  }
  for (const std::string side : {"longer", "shorter"})
    add("always picking the " + side, "baseline/" + side, percent(value("baseline/" + side)));
  add("always picking the commoner label", "baseline/commoner_label",
      percent(value("baseline/commoner_label")));
  add(has("agreement") ? "KL from the teacher, a token" : "KL baseline", "kl",
      fmt::format("{:.3g}", value("kl")));
  add("agreement with the teacher's best token", "agreement", percent(value("agreement")));
  if (has("agreement")) {
    add("tokens in an answer", "length", fmt::format("{:.4g}", value("length")));
    add("answers that are cut", "cut_share", percent(value("cut_share")));
  }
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
  return facts;
}

Json widen_for_best_of(Json metrics, int64_t count) {
  const Json plain = metrics;
  for (const auto& [key, share] : plain.items()) {
    const Json &low = member(plain, key + "_low"), &high = member(plain, key + "_high");
    if (!share.is_number() || !low.is_number() || !high.is_number()) continue;
    const Interval wide = key == "eval_reward" && low != member(plain, "eval_pass_rate_low")
                              ? best_of_mean_interval({low, high}, count)
                              : best_of_interval(share, {low, high}, count);
    metrics.update(Json{{key + "_low", wide.low}, {key + "_high", wide.high}});
  }
  return metrics;
}

}  // namespace prefopt
