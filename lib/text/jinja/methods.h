#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace prefopt::jinja {

/// `object.name(arguments)`, for Python's methods of strings and mappings that change nothing.
Value call_method(const Value& object, std::string_view name, const Arguments& arguments = {});

}  // namespace prefopt::jinja
