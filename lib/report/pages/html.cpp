#include "report/pages/html.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "base/embedded.h"

namespace prefopt {

std::string table_html(const Cells& headings, const Table& rows, bool is_labelled) {
  std::string html = "<table>";
  if (!headings.empty())
    html += fmt::format("<thead><tr>{}<th>{}</th></tr></thead>", is_labelled ? "<td></td>" : "",
                        fmt::join(headings, "</th><th>"));
  html += "<tbody>\n";
  for (const Cells& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row)
      html +=
          fmt::format("<{0}>{1}</{0}>", is_labelled && &cell == row.data() ? "th" : "td", escape_html(cell));
    html += "</tr>\n";
  }
  return html + "</tbody></table>";
}

std::string section(std::string_view title, std::string_view hint, std::string_view content) {
  if (content.empty()) return "";
  return fmt::format("<section><h2>{}</h2>{}\n{}</section>\n", title,
                     hint.empty() ? "" : fmt::format(R"(<p class="hint">{}</p>)", hint), content);
}

std::string html_page(std::string_view signature, std::string_view title, std::string_view verdict,
                      std::string_view body) {
  return fmt::format(R"({0}<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{1} · prefopt</title>
<style>
{2}</style>
</head>
<body>
<h1>{1}</h1>
<p class="verdict">{5}</p>
<p class="hint">{6:%F} · prefopt {4}</p>
{3}</body>
</html>
)",
                     signature, title, embedded_file("lib/report/pages/page.css"), body, PREFOPT_VERSION,
                     escape_html(verdict), std::chrono::system_clock::now());
}

}  // namespace prefopt
