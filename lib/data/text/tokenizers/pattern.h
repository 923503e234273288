#pragma once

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

  static Pattern regex(const std::string& source);
  /// Reads a pattern written as `{"String": ...}` or `{"Regex": ...}`.
  static Pattern from_json(const LargeJson& spec);

  /// Cuts valid UTF-8 into the matches and what lies between them. Safe to call from several threads.
  [[nodiscard]] std::vector<Part> cut(std::string_view text) const;

 private:
  std::string literal_;
  std::shared_ptr<re_pattern_buffer> regex_;
};

}  // namespace prefopt
