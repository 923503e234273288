#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"

struct re_pattern_buffer;

namespace prefopt {

/// A literal string, or a regular expression in Oniguruma's dialect, which `tokenizer.json` files use.
class Pattern {
 public:
  struct Part {
    std::string_view text;
    bool matched;
  };

  enum class Dialect : uint8_t { oniguruma, python };

  static Pattern regex(const std::string& source, Dialect dialect = Dialect::oniguruma);
  /// Reads a pattern written as `{"String": ...}` or `{"Regex": ...}`.
  static Pattern from_json(const LargeJson& spec);

  /// Cuts valid UTF-8 into the matches and what lies between them. Safe to call from several threads.
  [[nodiscard]] std::vector<Part> cut(std::string_view text) const;

  /// Whether a regular expression matches anywhere in valid UTF-8, even if the match is empty.
  [[nodiscard]] bool occurs_in(std::string_view text) const;

 private:
  std::string literal_;
  std::shared_ptr<re_pattern_buffer> regex_;
};

}  // namespace prefopt
