#pragma once

#include "base/unicode.h"

namespace prefopt {

/// Escapes any bytes for use as the text of an element or of a quoted attribute.
inline std::string escape_html(std::string_view text) {
  std::string escaped = printable(text);
  for (const auto& [character, entity] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}})
    escaped = replace_all(escaped, character, entity);
  return escaped;
}

}  // namespace prefopt
