#pragma once

#include "text/jinja/cursor.h"
#include "text/jinja/syntax.h"

namespace prefopt::jinja {

Expression literal(Value value);

/// One expression, the conditional included.
Expression parse_expression(Cursor& cursor);
/// Stops before an `if`, which after a loop's sequence is the loop's filter.
Expression parse_unconditional(Cursor& cursor);
/// One expression, or several with commas as a tuple.
Expression parse_tuple(Cursor& cursor);

}  // namespace prefopt::jinja
