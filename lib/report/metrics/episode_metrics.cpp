#include "report/metrics/episode_metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/arithmetic.h"
#include "base/quantities.h"
#include "base/text/unicode.h"
#include "report/metrics/statistics.h"

namespace prefopt {

namespace {

/// A figure of each episode that has it.
std::vector<double> figures_of(std::span<const EpisodeGroup> groups, const auto& figure) {
  std::vector<double> values;
  for (const EpisodeGroup& group : groups) {
    for (const Episode& episode : group) {
      if (const auto value = static_cast<double>(std::invoke(figure, episode)); !std::isnan(value))
        values.push_back(value);
    }
  }
  return values;
}

/// The chance that `k` of a prompt's episodes, drawn without replacement, include one that passes.
double pass_at(int64_t k, const Cluster& passed) {
  double all_fail = 1;
  for (int64_t drawn = 0; drawn < k; ++drawn)
    all_fail *= std::max(1 - passed.wins / static_cast<double>(passed.pairs - drawn), 0.0);
  return 1 - all_fail;
}

/// Both ends of a long text, so that a summary stays small.
std::string shortened(std::string_view text) {
  constexpr size_t kMostBytes = 4000;
  if (text.size() <= kMostBytes) return std::string(text);
  return fmt::format("{} […] {}", to_utf8(text.substr(0, kMostBytes / 2)),
                     to_utf8(text.substr(text.size() - kMostBytes / 2)));
}

}  // namespace

Metrics summarize_episodes(std::span<const EpisodeGroup> groups, std::span<const std::string> judges,
                           bool has_tools) {
  const auto average = [&](const auto& figure) { return mean(figures_of(groups, figure)); };
  Metrics metrics = Json::object();
  if (!judges.empty()) metrics["reward"] = average(&Episode::reward);
  if (const double rate = average(&Episode::passes); !std::isnan(rate)) metrics["pass_rate"] = rate;
  for (size_t judge = 0; judge < judges.size(); ++judge) {
    const double score = average([&](const Episode& episode) { return episode.scores[judge]; });
    if (!std::isnan(score)) metrics["reward/" + judges[judge]] = score;
  }
  if (groups[0].size() > 1 && !judges.empty())
    metrics["tied_share"] = ratio(std::ranges::count_if(groups, is_tied), std::ssize(groups));
  metrics["cut_share"] = average([](const Episode& episode) { return episode.finish != Finish::stop; });
  const double length = average([](const Episode& episode) { return episode.answer().scored; });
  metrics["length"] = length;
  metrics["entropy"] = -average(&Episode::log_prob) / length;
  if (!has_tools) return metrics;
  const double calls = average(&Episode::calls);
  metrics["tool_calls"] = calls;
  metrics["failed_call_share"] = calls > 0 ? average(&Episode::failed_calls) / calls : 0;
  return metrics;
}

Metrics summarize_held_out_episodes(std::span<const EpisodeGroup> groups, std::span<const std::string> judges,
                                    bool has_tools, const std::string& prefix) {
  Metrics metrics = summarize_episodes(groups, judges, has_tools);
  const auto add_interval = [&](const std::string& name, Interval interval) {
    metrics.update(Json{{name + "_low", interval.low}, {name + "_high", interval.high}});
  };
  const int64_t samples = std::ssize(groups[0]);
  std::vector<double> rewards;
  std::vector<Cluster> passed;
  for (const EpisodeGroup& group : groups) {
    if (!std::isnan(group[0].reward)) rewards.push_back(mean(figures_of({&group, 1}, &Episode::reward)));
    if (!std::isnan(group[0].passes))
      passed.push_back({static_cast<double>(std::ranges::count(group, 1, &Episode::passes)), samples});
  }
  const bool is_pass_rate =
      figures_of(groups, &Episode::reward) == figures_of(groups, &Episode::passes) && !passed.empty();
  add_interval("reward", is_pass_rate ? wilson_interval(passed) : mean_interval(rewards));
  if (!passed.empty()) add_interval("pass_rate", wilson_interval(passed));
  for (int64_t k = 1; k < samples && !passed.empty();) {
    k = std::min(2 * k, samples);
    std::vector<double> chances;
    std::vector<Cluster> prompts;
    for (const Cluster& each : passed) prompts.push_back({chances.emplace_back(pass_at(k, each)), 1});
    metrics[fmt::format("pass@{}", k)] = mean(chances);
    add_interval(fmt::format("pass@{}", k), wilson_interval(prompts));
  }
  metrics.update(Json{{"prompts", groups.size()}, {"samples", samples}});
  Metrics prefixed = Json::object();
  for (const auto& [name, value] : metrics.items()) prefixed[prefix + name] = value;
  return prefixed;
}

FactList describe_episodes(const Metrics& metrics, const std::string& prefix) {
  if (!metrics.contains(prefix + "reward")) return {};
  const auto value = [&](const std::string& name) { return member_or<double>(metrics, prefix + name, NAN); };
  FactList facts{{"reward", fmt::format("{:.4g}", value("reward"))}};
  if (!std::isnan(value("reward_low")))
    facts[0].second += fmt::format(" ({:.4g} to {:.4g})", value("reward_low"), value("reward_high"));
  const auto add = [&](const std::string& label, const std::string& name, const auto& words) {
    if (!std::isnan(value(name))) facts.emplace_back(label, words(name));
  };
  const auto with_interval = [&](const std::string& name) { return percent_with_interval(value, name); };
  const auto as_share = [&](const std::string& name) { return percent(value(name)); };
  const auto as_figure = [&](const std::string& name) { return fmt::format("{:.4g}", value(name)); };
  add("pass rate", "pass_rate", with_interval);
  for (const auto& item : metrics.items()) {
    const std::string name = item.key().starts_with(prefix) ? item.key().substr(prefix.size()) : "";
    if (name.starts_with("pass@") && name.find('_') == std::string::npos) add(name, name, with_interval);
    if (name.starts_with("reward/")) add("score by " + name.substr(name.find('/') + 1), name, as_figure);
  }
  add("prompts whose answers tie", "tied_share", as_share);
  add("answers that are cut", "cut_share", as_share);
  add("tokens in an answer", "length", as_figure);
  add("entropy of a token, nats", "entropy", as_figure);
  add("tool calls in an answer", "tool_calls", as_figure);
  add("tool calls that fail", "failed_call_share", as_share);
  add("prompts", "prompts", [&](const std::string& name) {
    return fmt::format("{:.0f}, with {} each", value(name),
                       counted(std::llround(value("samples")), "answer"));
  });
  return facts;
}

ShownEpisodes pick_shown_episodes(std::span<const EpisodeGroup> groups,
                                  std::span<const PromptRow* const> prompts) {
  constexpr size_t kShown = 3;
  const auto pick = [&](const auto& is_before) {
    std::vector<std::pair<const Episode*, const PromptRow*>> picked;
    for (size_t index = 0; index < groups.size(); ++index) {
      if (!std::isnan(groups[index][0].reward))
        picked.emplace_back(&*std::ranges::min_element(groups[index], is_before, &Episode::reward),
                            prompts[index]);
    }
    std::ranges::stable_sort(picked, is_before, [](const auto& each) { return each.first->reward; });
    std::vector<ShownEpisodes::Text> texts;
    for (const auto& [episode, prompt] : std::span(picked).first(std::min(kShown, picked.size())))
      texts.push_back({shortened(prompt->last_message_text()),
                       shortened(episode->text) + (episode->finish == Finish::stop ? "" : " […]"),
                       episode->reward});
    return texts;
  };
  ShownEpisodes shown{.best = pick(std::greater()), .worst = pick(std::less())};
  // Where most rewards are equal, only those that stand out count as the best.
  std::erase_if(shown.best,
                [&](const ShownEpisodes::Text& text) { return text.reward <= shown.worst[0].reward; });
  if (!shown.best.empty())
    std::erase_if(shown.worst,
                  [&](const ShownEpisodes::Text& text) { return text.reward >= shown.best.back().reward; });
  return shown;
}

}  // namespace prefopt
