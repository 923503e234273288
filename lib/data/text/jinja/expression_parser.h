#pragma once

#include "data/text/jinja/cursor.h"
#include "data/text/jinja/syntax.h"

namespace prefopt::jinja {

Expression literal(Value value);

/// Parses one expression, including `a if b else c`.
Expression parse_expression(Cursor& cursor);
/// Parses an expression up to an `if`, which after a loop's sequence is the loop's filter.
Expression parse_unconditional(Cursor& cursor);
/// Parses one expression, or several separated by commas as a tuple.
Expression parse_tuple(Cursor& cursor);

}  // namespace prefopt::jinja
