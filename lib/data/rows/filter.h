#pragma once

#include <optional>

#include "data/rows/columns.h"

namespace prefopt {

/// Applies `data.where` and `data.split_by` to a row. Returns nothing if the row is filtered out. Otherwise
/// it returns a key for the row's value of `split_by`, which is 0 if it has none.
std::optional<uint64_t> filter_row(const Json& object, const WantedColumns& columns,
                                   ColumnFindings& findings);

/// Describes each value of a filter that no row has.
std::vector<std::string> find_unmatched_values(const Filter& where, const ColumnFindings& findings);

/// Explains a filter or a `split_by` that cannot be what was meant, given a source's counts. Empty if all is
/// well.
std::string find_filter_mistake(const WantedColumns& columns, const Counts& counts);

}  // namespace prefopt
