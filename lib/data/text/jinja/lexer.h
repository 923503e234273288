#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace prefopt::jinja {

struct Lexeme {
  enum class Kind : uint8_t { text, open_print, open_block, close, name, string, number, symbol, end };

  Kind kind;
  std::string text;  ///< for a string literal, with its escapes resolved
  int line;
};

/// Splits a template into lexemes, the last of which is `end`. Applies white-space control as transformers
/// configures it: `trim_blocks` and `lstrip_blocks`.
std::vector<Lexeme> lex(std::string_view source);

}  // namespace prefopt::jinja
