#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace prefopt::jinja {

struct Lexeme {
  enum class Kind : uint8_t { text, open_print, open_block, close, name, string, number, symbol, end };

  Kind kind;
  std::string text;  ///< a string's has its escapes resolved
  int line;
};

/// Applies white-space control as transformers configures it: `trim_blocks` and `lstrip_blocks`. Ends with
/// `end`.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace prefopt::jinja
