#include "report/pages/plots.h"

#include "report/pages/chart.h"
#include "report/pages/html.h"

namespace prefopt {
namespace {

struct Plot {
  enum class Range : uint8_t { any, from_zero, share };

  const char* title;
  const char* metric;
  Range range = Range::any;
  double unit = 1;
};

constexpr auto kStepPlots = std::to_array<Plot>({
    {"Reward", "reward"},
    {"Pass rate", "pass_rate", Plot::Range::share},
    {"Prompts whose answers tie", "tied_share", Plot::Range::share},
    {"Answers that are cut", "cut_share", Plot::Range::share},
    {"Tokens in an answer", "length", Plot::Range::from_zero},
    {"Entropy of a token, nats", "entropy", Plot::Range::from_zero},
    {"Tool calls in an answer", "tool_calls", Plot::Range::from_zero},
    {"Tool calls that fail", "failed_call_share", Plot::Range::share},
    {"Loss", "loss"},
    {"Reward accuracy", "rewards/accuracies", Plot::Range::share},
    {"Preference accuracy", "preference_accuracy", Plot::Range::share},
    {"Label accuracy", "label_accuracy", Plot::Range::share},
    {"KL from the reference or the teacher", "kl", Plot::Range::from_zero},
    {"Agreement with the teacher", "agreement", Plot::Range::share},
    {"Reward margin", "rewards/margins"},
    {"Reward of the chosen", "rewards/chosen"},
    {"Reward of the rejected", "rewards/rejected"},
    {"Log-prob of the chosen", "logps/chosen"},
    {"Log-prob of the rejected", "logps/rejected"},
    {"Privacy spent, ε", "privacy/epsilon", Plot::Range::from_zero},
    {"Learning rate", "learning_rate", Plot::Range::from_zero},
    {"Gradient norm", "grad_norm", Plot::Range::from_zero},
    {"Speed, tokens a second", "perf/tokens_per_second", Plot::Range::from_zero},
    {"Peak memory, GB", "memory/peak_bytes", Plot::Range::from_zero, 1e9},
});

constexpr auto kRoundPlots = std::to_array<Plot>({
    {"The judge's score", "online/score"},
    {"Tokens in an answer", "online/length", Plot::Range::from_zero},
    {"Answers that stop", "online/stop_share", Plot::Range::share},
    {"Prompts with a better answer", "online/untied_share", Plot::Range::share},
});

/// A run's line. The colours are Okabe and Ito's palette for colour-blind readers, without the two that
/// vanish on white or black. Neighbouring runs also differ in their dashes.
Chart::Line line_of(size_t run, Series points, Chart::Line::Style style) {
  constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"};
  constexpr std::array kDashes{"", "7 3", "2 2", "9 2 2 2", "4 4"};
  return {std::move(points), kColours.at(run % kColours.size()), style, kDashes.at(run % kDashes.size())};
}

/// The accuracy of the better length baseline (always longer or always shorter), if all runs agree on it.
std::vector<Chart::Level> baseline_of(std::span<const RunRecord> runs) {
  const auto share_of_longer = [](const RunRecord& run) -> const Json& {
    return member(run.latest_evaluation(), "eval_baseline/longer");
  };
  const Json& longer = share_of_longer(runs[0]);
  const auto agrees = [&](const RunRecord& run) { return share_of_longer(run) == longer; };
  if (!longer.is_number() || longer < 0 || longer > 1 || !std::ranges::all_of(runs, agrees)) return {};
  const auto share = longer.get<double>();
  return {{std::max(share, 1 - share), share > 0.5 ? "always the longer" : "always the shorter"}};
}

Chart empty_chart(const Plot& plot) {
  return {.title = plot.title,
          .from_zero = plot.range == Plot::Range::from_zero,
          .is_share = plot.range == Plot::Range::share};
}

Chart chart_by_step(std::span<const RunRecord> runs, const Plot& plot) {
  using enum Chart::Line::Style;
  const std::string metric = plot.metric;
  Chart chart = empty_chart(plot);
  if (chart.is_share) chart.levels = baseline_of(runs);
  for (size_t index = 0; const RunRecord& run : runs) {
    const auto add = [&](Series points, Chart::Line::Style style) {
      // Every pair is a tie while the policy equals the reference, as at the start of each round. That lasts
      // two steps, since a warm-up's first step has a learning rate of 0.
      const auto is_all_ties = [&](const Point& point) {
        const auto has_just_begun = [&](const Point& round) {
          return point.step > round.step && point.step <= round.step + 2;
        };
        return point.value == 0 &&
               (point.step <= 2 || std::ranges::any_of(run.series("online/round"), has_just_begun));
      };
      if (metric == "rewards/accuracies" || metric == "label_accuracy") std::erase_if(points, is_all_ties);
      for (Point& point : points) point.value /= plot.unit;
      chart.lines.push_back(line_of(index, std::move(points), style));
    };
    const Series& held_out = run.series("eval_" + metric);
    add(run.series(metric), held_out.empty() ? plain : faint);
    add(held_out, dotted);
    const auto best = member_or<double>(run.best_evaluation, "step", NAN);
    Chart::Line& line = chart.lines.back();
    if (held_out.size() > 1 && std::ranges::count(line.points, best, &Point::step) > 0) line.best = best;
    ++index;
  }
  return chart;
}

Chart chart_by_round(std::span<const RunRecord> runs, const Plot& plot) {
  Chart chart = empty_chart(plot);
  chart.is_by_round = true;
  for (const RunRecord& run : runs) {
    Series points = run.series(plot.metric);
    for (double round = 1; Point& point : points) point.step = round++;
    chart.lines.push_back(line_of(chart.lines.size(), std::move(points), Chart::Line::Style::dotted));
  }
  return chart;
}

std::string grid_html(std::span<const RunRecord> runs, std::span<const Plot> plots,
                      Chart (*chart_of)(std::span<const RunRecord>, const Plot&)) {
  std::string html;
  for (const Plot& plot : plots) {
    if (const std::string svg = chart_of(runs, plot).svg(); !svg.empty())
      html += fmt::format("<figure><figcaption>{}</figcaption>{}</figure>\n", plot.title, svg);
  }
  std::string legend;
  for (size_t index = 0; runs.size() > 1 && index < runs.size(); ++index)
    legend += name_html(runs, index) + " &ensp; ";
  return html.empty() ? ""
                      : fmt::format("{}<div class=\"plots\">\n{}</div>",
                                    legend.empty() ? "" : "<p>" + legend + "</p>", html);
}

}  // namespace

std::string step_plots_html(std::span<const RunRecord> runs) {
  return grid_html(runs, kStepPlots, chart_by_step);
}

std::string round_plots_html(std::span<const RunRecord> runs) {
  return grid_html(runs, kRoundPlots, chart_by_round);
}

std::string name_html(std::span<const RunRecord> runs, size_t index) {
  const Chart::Line line = line_of(index, {}, Chart::Line::Style::plain);
  return fmt::format(
      R"(<svg class="key"><path d="M0 5h26" stroke="{}" stroke-width="3" stroke-dasharray="{}"/></svg>&nbsp;{})",
      line.colour, line.dashes.empty() ? "none" : line.dashes, escape_html(runs[index].name));
}

}  // namespace prefopt
