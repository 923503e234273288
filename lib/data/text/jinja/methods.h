#pragma once

#include <string_view>

#include "data/text/jinja/value.h"

namespace prefopt::jinja {

/// Evaluates `object.name(arguments)`, for Python's non-mutating methods of strings and mappings.
Value call_method(const Value& object, std::string_view name, const Arguments& arguments = {});

}  // namespace prefopt::jinja
