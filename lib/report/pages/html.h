#pragma once

#include "base/text/unicode.h"
#include "report/findings/facts.h"

namespace prefopt {

/// Escapes any bytes for use as the text of an element or of a quoted attribute.
inline std::string escape_html(std::string_view text) {
  std::string escaped = printable(text);
  for (const auto& [character, entity] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}})
    escaped = replace_all(escaped, character, entity);
  return escaped;
}

using Cells = std::vector<std::string>;

/// An HTML table. `headings` are HTML already. With `is_labelled`, each row starts with a label cell.
std::string table_html(const Cells& headings, const Table& rows, bool is_labelled = true);
/// A section with a heading, or nothing if `content` is empty. All three arguments are HTML already.
std::string section(std::string_view title, std::string_view hint, std::string_view content);
/// A whole page, which has no script and loads nothing. It opens with the verdict, today's date and the
/// version. `title` and `body` are HTML already.
std::string html_page(std::string_view signature, std::string_view title, std::string_view verdict,
                      std::string_view body);

}  // namespace prefopt
