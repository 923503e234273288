#include "report/pages/ranking_table.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/quantities.h"
#include "data/rows/messages.h"
#include "report/pages/html.h"

namespace prefopt {

namespace {

/// The distinct values in a column of the table, with numbers in their order.
Cells values_in_column(const Table& rows, size_t column) {
  Cells values;
  for (const Cells& row : rows) {
    if (std::ranges::count(values, row[column]) == 0) values.push_back(row[column]);
  }
  std::ranges::sort(values, {}, [](const std::string& value) { return std::pair(as_number(value), value); });
  return values;
}

/// The metric by the two keys that vary. `rows` are those of Ranking::table(), without the headings.
std::string key_grid_html(const Ranking& ranking, const Table& rows) {
  if (ranking.varied_keys().size() != 2 || ranking.metric().empty() || rows.size() < 4) return "";
  const Cells down = values_in_column(rows, 1), across = values_in_column(rows, 2);
  if (down.size() * across.size() > 2 * rows.size()) return "";
  std::string html = "<table class=\"by-keys\"><thead><tr><td></td>";
  for (const std::string& value : across) html += fmt::format("<th>{}</th>", escape_html(value));
  html += "</tr></thead><tbody>\n";
  for (const std::string& first : down) {
    html += fmt::format("<tr><th>{}</th>", escape_html(first));
    for (const std::string& second : across) {
      const auto row = std::ranges::find_if(
          rows, [&](const Cells& cells) { return cells[1] == first && cells[2] == second; });
      if (row == rows.end()) {
        html += "<td></td>";
        continue;
      }
      const Ranking::Entry& entry = ranking.entries()[row - rows.begin()];
      const std::string figure = ranking.figure(entry);
      const bool is_finished = entry.status == Ranking::Status::finished;
      html += fmt::format("<td class=\"{}\">{}{}</td>",
                          !is_finished          ? "hint"
                          : row == rows.begin() ? "won"
                                                : "",
                          figure.substr(0, figure.find(' ')), is_finished ? "" : ", " + row->back());
    }
    html += "</tr>\n";
  }
  return section(
      fmt::format("Held-out {}", escape_html(ranking.label())),
      fmt::format("{} goes down, and {} across.", ranking.varied_keys()[0], ranking.varied_keys()[1]),
      html + "</tbody></table>");
}

std::string shared_warnings_html(const Ranking& ranking) {
  std::string html;
  for (const auto& [text, runs] : find_shared_warnings(ranking)) {
    html +=
        fmt::format("<div class=\"warning\">{}{}{}</div>\n",
                    runs.size() == 1 ? escape_html(runs[0]) + ": " : "", escape_html(text),
                    runs.size() == 1 ? ""
                                     : fmt::format("<details><summary class=\"hint\">In {} of the {} runs; "
                                                   "any figures are those of the first</summary>{}</details>",
                                                   runs.size(), ranking.entries().size(),
                                                   escape_html(fmt::to_string(fmt::join(runs, ", ")))));
  }
  return html;
}

}  // namespace

std::string ranking_html(const Ranking& ranking) {
  Table rows = ranking.table();
  Cells headings;
  std::ranges::transform(rows[0], std::back_inserter(headings), escape_html);
  rows.erase(rows.begin());
  return key_grid_html(ranking, rows) +
         section(
             "Runs",
             ranking.metric().empty()
                 ? ""
                 : "The best is first. In brackets is a 95% interval, by prompt. Losses and reward margins "
                   "scale with β and the objective, so they do not compare across runs that differ in those.",
             fmt::format("<div class=\"ranked\">{}</div>", table_html(headings, rows, false))) +
         section("Warnings", "", shared_warnings_html(ranking));
}

}  // namespace prefopt
