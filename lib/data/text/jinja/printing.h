#pragma once

#include <optional>
#include <string>

#include "data/text/jinja/value.h"

namespace prefopt::jinja {

/// Prints a value like Python's `str`, with an undefined value as the empty string.
std::string to_text(const Value& value);

/// The arguments of Python's `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace prefopt::jinja
