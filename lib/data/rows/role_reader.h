#pragma once

#include <set>

#include "data/rows/shapes.h"

namespace prefopt {

/// Reads a row's cells by their roles in its shape, and marks them as used.
struct RoleReader {
  /// The largest weight or margin.
  static constexpr double kLargestFactor = 1e6;

  RoleReader(const Json& object, const RowShape& its_shape, const RowOptions& its_options, bool text_cells)
      : row_cells(object, text_cells), shape(its_shape), options(its_options) {}

  std::vector<Cell> take(Role role);
  /// The one cell of a role that cannot be joined, unless it is blank.
  std::optional<Cell> take_one(Role role);
  /// A role's cells, with a null for each named one that the row lacks. Empty if all are blank.
  std::vector<Cell> take_each(Role role);
  std::optional<double> read_number(Role role, double least, double most = kLargestFactor);

  RowCells row_cells;
  const RowShape& shape;
  const RowOptions& options;
  std::optional<double> numeric_thumb;  ///< a number that was read as a thumb without `data.thumbs`
  std::set<Role> roles;                 ///< the roles that were found
};

}  // namespace prefopt
