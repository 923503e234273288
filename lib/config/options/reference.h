#pragma once

#include "config/options/options.h"

// The options' documentation for people, editors and shell completion.
namespace prefopt {

/// The reference page's tables.
std::string options_markdown();

/// A JSON Schema (draft 7) of a config.
Json options_schema();

/// The words that an option takes as its value, if any.
std::vector<std::string> value_words(const Option& option);

}  // namespace prefopt
