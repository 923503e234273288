#pragma once

#include <string_view>

#include "data/text/jinja/syntax.h"

namespace prefopt::jinja {

/// Parses the subset of Jinja that chat templates use. Anything else is an InputError that gives its line.
Statement parse(std::string_view source);

}  // namespace prefopt::jinja
