#pragma once

#include "data/rows/role_reader.h"
#include "data/rows/row.h"

namespace prefopt {

/// Whether every text of `value` is also in the row's prompt or answers.
bool holds(const Row& row, const Json& value);

/// Lists the columns that `reader` has not used in the row's findings, each with a guess at what it holds.
void note_unused_columns(RoleReader& reader, Row& row);

}  // namespace prefopt
