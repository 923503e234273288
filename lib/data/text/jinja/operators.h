#pragma once

#include <string_view>

#include "data/text/jinja/value.h"

namespace prefopt::jinja {

/// Applies arithmetic, `~`, a comparison, `in` or `not in`, with Python's meaning.
Value apply_operator(std::string_view symbol, const Value& left, const Value& right);

bool less_than(const Value& left, const Value& right);

/// Evaluates `value[start:stop:step]` for a list or a string. A bound that is none is left out.
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace prefopt::jinja
