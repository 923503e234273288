#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace prefopt::jinja {

/// The Jinja that chat templates use. Anything else is an InputError that names it and its line.
Statement parse(std::string_view source);

}  // namespace prefopt::jinja
