#pragma once

#include <string_view>

#include "data/text/jinja/value.h"

namespace prefopt::jinja {

/// Applies arithmetic, `~`, a comparison, `in` or `not in`, with Python's meaning.
Value apply_operator(std::string_view symbol, const Value& left, const Value& right);

bool less_than(const Value& left, const Value& right);

/// `value[start:stop:step]` of a list or a string; a bound that is none is left out.
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace prefopt::jinja
