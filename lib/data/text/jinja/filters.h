#pragma once

#include <string_view>

#include "data/text/jinja/value.h"

namespace prefopt::jinja {

/// Evaluates `value | name(arguments)`.
Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);

/// Evaluates `value is name(arguments)`.
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

}  // namespace prefopt::jinja
