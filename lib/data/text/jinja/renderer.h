#pragma once

#include <ctime>
#include <string>

#include "base/json/json.h"
#include "data/text/jinja/syntax.h"

namespace prefopt::jinja {

/// Runs a template on the variables of the object `context`, within the limits of value.h.
std::string render(const Statement& program, const Json& context, std::time_t now);

}  // namespace prefopt::jinja
