#pragma once

#include <algorithm>
#include <cctype>
#include <string>

#include "base/text/unicode.h"

namespace prefopt {

/// Quotes `word` for a shell, for a command that a message suggests.
inline std::string shell_quote(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("/._-=").find(static_cast<char>(c)) != std::string_view::npos;
  };
  const std::string path = word.starts_with('-') ? "./" + word : word;
  return std::ranges::all_of(path, is_plain) ? path : "'" + replace_all(path, "'", "'\\''") + "'";
}

}  // namespace prefopt
