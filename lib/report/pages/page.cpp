#include "report/pages/page.h"

#include <fmt/ranges.h>

#include "base/quantities.h"
#include "config/options/options.h"
#include "report/findings/facts.h"
#include "report/findings/privacy_statement.h"
#include "report/findings/ranking.h"
#include "report/findings/verdict.h"
#include "report/findings/warnings.h"
#include "report/metrics/answer_metrics.h"
#include "report/pages/html.h"
#include "report/pages/plots.h"
#include "report/pages/ranking_table.h"

namespace prefopt {
namespace {

using Runs = std::span<const RunRecord>;

/// An HTML table with a column for each run. `fill` may edit the table first.
std::string by_run(Runs runs, const std::function<FactList(const RunRecord&)>& describe,
                   const std::function<void(Table&)>& fill = {}) {
  Cells headings;
  std::vector<FactList> columns;
  for (const RunRecord& run : runs) {
    if (runs.size() > 1) headings.push_back(name_html(runs, columns.size()));
    columns.push_back(describe(run));
  }
  Table table = tabulate(columns);
  if (fill) fill(table);
  return table.empty() ? "" : table_html(headings, table);
}

/// A table of the metrics that `choose` picks: before and after for one run, or the last for several runs.
std::string evaluations_html(Runs runs, const std::function<Json(const Json&)>& choose) {
  const auto describe = [&](const Json& evaluation) { return describe_evaluation(choose(evaluation)); };
  if (runs.size() > 1)
    return by_run(runs, [&](const RunRecord& run) { return describe(run.last_evaluation); });
  const RunRecord& run = runs[0];
  const Json& last_step = member(run.last_evaluation, "step");
  Cells headings{"before", last_step.is_null() ? "after" : "at step " + dump_json(last_step)};
  std::vector columns{describe(run.first_evaluation), describe(run.last_evaluation)};
  if (const Json& step = member(run.best_evaluation, "step"); step > 0 && step != last_step) {
    headings.insert(headings.begin() + 1, "best, at step " + dump_json(step));
    columns.insert(columns.begin() + 1, describe(run.best_evaluation));
  }
  const Table table = tabulate(columns);
  return table.empty() ? "" : table_html(headings, table);
}

std::string sources_html(Runs runs) {
  Cells names;
  for (const RunRecord& run : runs) {
    for (const auto& source : split_by_source(run.latest_evaluation())) {
      if (std::ranges::count(names, source.first) == 0) names.push_back(source.first);
    }
  }
  std::map<const Json*, SourceMetrics> split;
  std::string html;
  for (const std::string& name : names) {
    html += section(escape_html(name) + " alone", "", evaluations_html(runs, [&](const Json& evaluation) {
                      if (!split.contains(&evaluation)) split[&evaluation] = split_by_source(evaluation);
                      return metrics_of_source(split[&evaluation], name);
                    }));
  }
  return html.empty() ? "" : fmt::format("<div class=\"beside even\">\n{}</div>\n", html);
}

/// The figures of the answers to a few held-out prompts. For a single run, the answers are shown too.
std::string answers_html(Runs runs) {
  const auto describe = [](const RunRecord& run, const char* moment) {
    return describe_answers(member(to_stored(run.summary.answers), moment));
  };
  if (runs.size() > 1) return by_run(runs, [&](const RunRecord& run) { return describe(run, "after"); });
  const Table table = tabulate(
      std::array{describe(runs[0], "before"), describe(runs[0], "after"), describe(runs[0], "held_out")});
  if (table.empty()) return "";
  constexpr ptrdiff_t kOpenAnswers = 3;
  Table texts;
  const CheckedAnswers answers = runs[0].summary.answers.value_or(CheckedAnswers());
  for (const Sample& each : answers.texts) {
    Cells& row = texts.emplace_back();
    for (const std::string& text : {each.prompt, each.before.value_or(""), each.after.value_or("")})
      row.emplace_back(trim(text));
  }
  const Cells headings{"prompt", "before", "after"};
  const auto rest = texts.begin() + std::min(kOpenAnswers, std::ssize(texts));
  return fmt::format(R"({}<div class="samples">{}{}</div>)",
                     table_html({"before", "after", "the rows' own answers"}, table),
                     table_html(headings, {texts.begin(), rest}, false),
                     rest == texts.end() ? ""
                                         : fmt::format("<details><summary>Read {}</summary>{}</details>",
                                                       counted(texts.end() - rest, "more answer"),
                                                       table_html(headings, {rest, texts.end()}, false)));
}

/// The best and the worst episodes of a single run.
std::string episodes_html(Runs runs) {
  const std::optional<ShownEpisodes>& shown = runs[0].summary.episodes;
  if (runs.size() > 1 || !shown) return "";
  std::string html;
  for (const auto& [title, episodes] : {std::pair{"The best", shown->best}, {"The worst", shown->worst}}) {
    Table table;
    for (const auto& [prompt, answer, reward] : episodes)
      table.push_back({fmt::format("{:.4g}", reward), prompt, std::string(trim(answer))});
    if (!table.empty())
      html += fmt::format("<h3>{}</h3>{}\n", title, table_html({"prompt", "answer"}, table));
  }
  return section("Episodes",
                 fmt::format("Sampled for {} prompts at step {}, with their rewards.",
                             shown->is_held_out ? "held-out" : "training", shown->step),
                 fmt::format(R"(<div class="samples">{}</div>)", html));
}

std::string warnings_html(const RunRecord& run) {
  std::string html;
  for (const std::string& warning : find_warnings(run))
    html += fmt::format("<p class=\"warning\">{}</p>\n", escape_html(warning));
  return html;
}

std::string privacy_html(Runs runs) {
  std::string html;
  for (size_t index = 0; index < runs.size(); ++index) {
    const Json& ledger = runs[index].summary.privacy;
    if (ledger.is_null()) continue;
    if (runs.size() > 1) html += fmt::format("<h3>{}</h3>\n", name_html(runs, index));
    for (const std::string& paragraph : privacy_statement(ledger))
      html += fmt::format("<p>{}</p>\n", escape_html(paragraph));
    if (const std::string signature = describe_signature(runs[index].summary); !signature.empty())
      html += fmt::format("<p>{}</p>\n", escape_html(signature));
  }
  return html;
}

/// Each sample prompt's answers before and after training. A "before" equal to the previous run's is omitted.
std::string samples_html(Runs runs) {
  struct Shown {
    std::string prompt;
    Cells headings{};
    Cells answers{};
    std::optional<std::string> last_before{};
  };
  std::vector<Shown> samples;
  for (size_t index = 0; index < runs.size(); ++index) {
    for (const Sample& stored : runs[index].summary.samples.value_or(std::vector<Sample>())) {
      const auto found = std::ranges::find(samples, stored.prompt, &Shown::prompt);
      Shown& sample = found != samples.end() ? *found : samples.emplace_back(Shown{stored.prompt});
      const auto add = [&](const char* moment, const std::string& answer) {
        sample.headings.push_back(runs.size() > 1 ? fmt::format("{}, {}", name_html(runs, index), moment)
                                                  : moment);
        sample.answers.emplace_back(trim(answer));
      };
      if (std::exchange(sample.last_before, stored.before) != stored.before && stored.before)
        add("before", *stored.before);
      if (stored.after) add("after", *stored.after);
    }
  }
  std::string html;
  for (const Shown& sample : samples)
    html += fmt::format("<h3>{}</h3>{}\n", escape_html(sample.prompt),
                        table_html(sample.headings, {sample.answers}, false));
  return html.empty() ? "" : fmt::format(R"(<div class="samples">{}</div>)", html);
}

/// The table of settings. For several runs, it has only the settings that differ.
std::string settings_html(Runs runs) {
  return by_run(runs, describe_settings, [&](Table& table) {
    std::erase_if(table, [&](const Cells& row) {
      return runs.size() > 1 && std::ranges::count(row.begin() + 1, row.end(), row[1]) == std::ssize(runs);
    });
    for (Cells& row : table) std::ranges::replace(row, std::string(), find_option(row[0]).default_value);
  });
}

/// The results, answers, plots and settings of a few runs, side by side.
std::string details_html(Runs runs) {
  const std::string results = evaluations_html(runs, std::identity());
  const std::string run_facts = section(runs.size() > 1 ? "Training" : "Run", "", by_run(runs, describe_run));
  const std::string data = section("Data", "", by_run(runs, describe_data));
  const std::string held_out =
      section("Held-out results", results.empty() ? "" : "In brackets is a 95% interval, by prompt.",
              results.empty() ? "<p>None so far. They need data.eval or data.eval_fraction.</p>" : results);
  const std::string settings =
      section("Settings", runs.size() > 1 ? "Those that differ." : "Those that are not at their defaults.",
              settings_html(runs));
  const auto beside = [&](const std::string& left, const std::string& right) {
    return runs.size() > 2 ? left + right : fmt::format("<div class=\"beside\">\n{}{}</div>\n", left, right);
  };
  return beside(held_out, run_facts) + sources_html(runs) + section("Privacy", "", privacy_html(runs)) +
         section("Samples", "Decoded greedily; […] marks one that was cut off.", samples_html(runs)) +
         section("Answers to held-out prompts", "Decoded greedily.", answers_html(runs)) +
         episodes_html(runs) +
         section("By round", "Each round's samples come from the model before that round's training.",
                 round_plots_html(runs)) +
         section(
             "By step",
             std::ranges::all_of(runs, [](const RunRecord& run) { return run.held_out_series().empty(); })
                 ? ""
                 : "Dots are held-out rows, and a faint line beside them is training. A ring marks the best "
                   "step.",
             step_plots_html(runs)) +
         beside(settings, data);
}

}  // namespace

std::string report_page(Runs runs) {
  if (runs.size() == 1)
    return html_page(kPageSignature, escape_html(runs[0].name), judge_run(runs[0]).sentence(),
                     warnings_html(runs[0]) + details_html(runs));
  constexpr size_t kMostInDetail = 4;
  const Ranking ranking(runs);
  Cells names;
  for (const RunRecord& run : runs) names.push_back(escape_html(run.name));
  if (runs.size() <= kMostInDetail)
    return html_page(kPageSignature, fmt::to_string(fmt::join(names, " · ")), ranking.describe_best(),
                     ranking_html(ranking) + details_html(runs));
  std::vector<RunRecord> leading;
  for (const Ranking::Entry& entry : std::span(ranking.entries()).first(kMostInDetail - 1))
    leading.push_back(*entry.run);
  return html_page(
      kPageSignature, fmt::format("{} runs", runs.size()), ranking.describe_best(),
      ranking_html(ranking) + "<h1 class=\"part\">The first three in detail</h1>\n" + details_html(leading));
}

}  // namespace prefopt
