#include "report/pages/comparison.h"

#include <numeric>

#include "base/quantities.h"
#include "data/rows/messages.h"
#include "report/metrics/answer_metrics.h"
#include "report/metrics/statistics.h"
#include "report/pages/html.h"

namespace prefopt {
namespace {

constexpr std::array kSideKeys{"a", "b"};

size_t samples_of(const Comparison& comparison) {
  return comparison.sides[0].answers.size() / comparison.prompts.size();
}

double win_of(const std::vector<double>& scores) {
  return scores[1] > scores[0] ? 1 : scores[1] < scores[0] ? 0 : 0.5;
}

void add_estimate(Json& figures, const std::string& name, const Estimate& estimate) {
  figures.update(Json{{name, estimate.value},
                      {name + "_low", estimate.interval.low},
                      {name + "_high", estimate.interval.high}});
}

/// The mean of `value_of` over the judged pairs, with an interval that is clustered by prompt.
Estimate mean_by_prompt(const Comparison& comparison,
                        const std::function<double(const std::vector<double>&)>& value_of,
                        bool may_be_shares = true) {
  std::vector<Cluster> clusters(comparison.prompts.size());
  Cluster all;
  bool are_shares = may_be_shares;
  for (size_t pair = 0; pair < comparison.scores.size(); ++pair) {
    if (comparison.scores[pair].empty()) continue;
    const double value = value_of(comparison.scores[pair]);
    are_shares &= value == 0 || value == 0.5 || value == 1;
    for (Cluster* cluster : {&all, &clusters[pair / samples_of(comparison)]})
      *cluster = {cluster->wins + value, cluster->pairs + 1};
  }
  std::erase_if(clusters, [](const Cluster& cluster) { return cluster.pairs == 0; });
  std::vector<double> means;
  for (const Cluster& cluster : clusters) means.push_back(cluster.wins / static_cast<double>(cluster.pairs));
  return {all.wins / static_cast<double>(all.pairs),
          are_shares ? wilson_interval(clusters) : mean_interval(means)};
}

void add_verdict(const Comparison& comparison, Json& figures) {
  const auto length_of = [&](size_t side, size_t pair) {
    return static_cast<double>(split_characters(comparison.sides.at(side).answers[pair].text).size());
  };
  std::vector<JudgedPair> pairs;
  for (size_t pair = 0; pair < comparison.scores.size(); ++pair) {
    if (comparison.scores[pair].empty()) continue;
    pairs.push_back({win_of(comparison.scores[pair]), length_of(1, pair) - length_of(0, pair),
                     1 / static_cast<double>(samples_of(comparison))});
  }
  add_estimate(figures, "win_rate", mean_by_prompt(comparison, win_of));
  add_estimate(figures, "win_rate_equal_length", win_rate_at_equal_length(pairs));
  for (const auto& [name, win] : {std::pair{"wins", 1.0}, {"ties", 0.5}, {"losses", 0.0}})
    figures[name] = std::ranges::count(pairs, win, &JudgedPair::win);
  figures["not_judged"] = comparison.declined;
  if (comparison.has_relative_scores) return;
  for (size_t side = 0; side < kSideKeys.size(); ++side)
    add_estimate(figures[kSideKeys.at(side)], "score",
                 mean_by_prompt(comparison, [&](const auto& scores) { return scores[side]; }));
  add_estimate(figures, "score_difference",
               mean_by_prompt(comparison, [](const auto& scores) { return scores[1] - scores[0]; }, false));
}

Table table_of_sides(const Json& figures) {
  return tabulate(std::array{describe_answers(figures["a"]), describe_answers(figures["b"])});
}

/// The figures that compare B with A.
Table table_of_contrast(const Json& figures) {
  const auto value = [&](const std::string& name) { return member_or<double>(figures, name, NAN); };
  Table table{{"KL of B from A", figures["kl"].is_null()
                                     ? "unknown, since their tokenizers differ"
                                     : fmt::format("{:.3g} nats an answer, {:.3g} a token", value("kl"),
                                                   value("kl_per_token"))}};
  if (!figures.contains("win_rate")) return table;
  table.push_back({"B's wins, ties and losses",
                   fmt::format("{}, {} and {}", value("wins"), value("ties"), value("losses"))});
  table.push_back({"B's win rate", percent_with_interval(value, "win_rate")});
  table.push_back({"the same at equal length", percent_with_interval(value, "win_rate_equal_length")});
  if (figures.contains("score_difference"))
    table.push_back(
        {"B's score less A's", fmt::format("{:+.3g} ({:.3g} to {:.3g})", value("score_difference"),
                                           value("score_difference_low"), value("score_difference_high"))});
  if (value("not_judged") > 0)
    table.push_back({"pairs without a verdict", fmt::format("{}", value("not_judged"))});
  return table;
}

std::string verdict_of(const Json& figures) {
  if (!figures.contains("win_rate"))
    return "No judge has said which answers are better; read them, or add --judge.";
  const std::string evidence = fmt::format(
      "B's win rate is {}",
      percent_with_interval([&](const std::string& name) { return member_or<double>(figures, name, NAN); },
                            "win_rate"));
  if (figures["win_rate_low"] <= 0.5 && figures["win_rate_high"] >= 0.5) {
    const auto low = member_or<double>(figures, "score_difference_low", NAN),
               high = member_or<double>(figures, "score_difference_high", NAN);
    if (low > 0 || high < 0)
      return fmt::format(
          "Neither model wins clearly more often, but the judge's scores are higher for {}: {}; try more "
          "prompts.",
          low > 0 ? "B" : "A", evidence);
    return fmt::format("The judge does not clearly prefer either model: {}; try more prompts.", evidence);
  }
  const bool is_b = figures["win_rate"] > 0.5;
  const bool holds =
      is_b ? figures["win_rate_equal_length_low"] > 0.5 : figures["win_rate_equal_length_high"] < 0.5;
  return fmt::format("The judge prefers {}{}: {}; read the answers before you rely on it.", is_b ? "B" : "A",
                     holds ? ", also at equal length" : ", but that may be for the answers' lengths",
                     evidence);
}

std::string earlier_turns_html(const Row& row) {
  std::string html;
  for (size_t turn = 0; row.form == Row::Form::messages && turn + 1 < row.prompt.size(); ++turn) {
    const Json& message = row.prompt[turn];
    html +=
        fmt::format(R"(<p class="hint">{}: {}</p>)", escape_html(member_or<std::string>(message, "role", "")),
                    escape_html(content_of(message)));
  }
  return html;
}

}  // namespace

Json Comparison::summary() const {
  Json figures{{"prompts", prompts.size()}, {"samples", samples_of(*this)}};
  for (size_t index = 0; const Side& side : sides) {
    Json& own = figures[kSideKeys.at(index++)] = {{"model", side.model}};
    own.update(to_stored(summarize_answers(side.answers)));
  }
  const double sum = std::accumulate(log_ratios.begin(), log_ratios.end(), 0.0);
  figures["kl"] = log_ratios.empty() ? Json() : Json(sum / static_cast<double>(log_ratios.size()));
  figures["kl_per_token"] = log_ratios.empty() ? Json() : Json(sum / static_cast<double>(scored_tokens));
  if (std::ssize(scores) > declined && std::ranges::count_if(scores, &std::vector<double>::empty) == declined)
    add_verdict(*this, figures);
  return figures;
}

std::string Comparison::describe() const {
  const Json figures = summary();
  std::string text =
      fmt::format("A: {}\nB: {}\n{}, with 95% intervals by prompt\n  {:<28}{:<26}B\n", sides[0].model,
                  sides[1].model, counted(std::ssize(prompts), "prompt"), "", "A");
  for (const Cells& row : table_of_sides(figures))
    text += fmt::format("  {:<28}{:<24}  {}\n", row[0], row[1], row[2]);
  for (const Cells& row : table_of_contrast(figures)) text += fmt::format("  {:<28}{}\n", row[0], row[1]);
  return text + verdict_of(figures) + "\n";
}

std::string Comparison::page() const {
  const Json figures = summary();
  const size_t samples = samples_of(*this);
  std::string answers;
  for (size_t pair = 0; pair < sides[0].answers.size(); ++pair) {
    if (pair % samples == 0)
      answers += fmt::format("{}<h3>{}</h3><table><tbody>\n", earlier_turns_html(prompts[pair / samples].row),
                             escape_html(prompts[pair / samples].last_message_text()));
    const bool is_judged = pair < scores.size() && !scores[pair].empty();
    answers += "<tr>";
    for (size_t side = 0; side < sides.size(); ++side) {
      const bool wins = is_judged && scores[pair][side] > scores[pair][1 - side];
      answers += fmt::format(
          R"(<td{}><div class="hint">{}{}{}</div>{}</td>)", wins ? R"( class="won")" : "",
          side == 0 ? "A" : "B", is_judged ? fmt::format(", scored {:.4g}", scores[pair][side]) : "",
          wins ? ", wins" : "", escape_html(trim(sides.at(side).answers[pair].marked_text())));
    }
    answers += (pair + 1) % samples == 0 ? "</tr></tbody></table>\n" : "</tr>\n";
  }
  const std::array names{escape_html(sides[0].model), escape_html(sides[1].model)};
  return html_page(
      kComparisonSignature, fmt::format("{} · {}", names[0], names[1]), verdict_of(figures),
      fmt::format("<div class=\"beside\">\n{}{}</div>\n{}",
                  section("Each model", "",
                          table_html({"A: " + names[0], "B: " + names[1]}, table_of_sides(figures))),
                  section("B against A",
                          fmt::format("On {}. In brackets is a 95% interval, by prompt.",
                                      counted(std::ssize(prompts), "prompt")),
                          table_html({}, table_of_contrast(figures))),
                  section("Answers", escape_html(method) + " […] marks an answer that was cut off.",
                          fmt::format(R"(<div class="samples">{}</div>)", answers))));
}

std::string Comparison::lines() const {
  const size_t samples = samples_of(*this);
  std::string text;
  for (size_t pair = 0; pair < sides[0].answers.size(); ++pair) {
    Json line{{"pair", pair + 1},
              {"prompt", prompts[pair / samples].as_written()},
              {"answers", Json::array({sides[0].answers[pair].text, sides[1].answers[pair].text})}};
    if (pair < scores.size() && !scores[pair].empty()) line["scores"] = scores[pair];
    text += dump_json(line) + "\n";
  }
  return text;
}

}  // namespace prefopt
