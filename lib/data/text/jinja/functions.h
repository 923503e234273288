#pragma once

#include <ctime>
#include <string_view>

#include "data/text/jinja/value.h"

namespace prefopt::jinja {

/// Whether every template can call `name`: Jinja's own functions, and those that transformers adds.
bool is_function(std::string_view name);

/// Calls a global function. `now` is the time that `strftime_now` prints.
Value call_function(std::string_view name, const Arguments& arguments, std::time_t now);

}  // namespace prefopt::jinja
