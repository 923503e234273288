#include "data/rows/role_reader.h"

#include <cmath>

#include "base/text/unicode.h"
#include "data/rows/messages.h"

namespace prefopt {

std::vector<Cell> RoleReader::take(Role role) {
  std::vector<Cell> found = cells_of(role, shape, row_cells, options.columns);
  for (const Cell& cell : found) row_cells.use(cell.column);
  if (!found.empty()) roles.insert(role);
  return found;
}

std::optional<Cell> RoleReader::take_one(Role role) {
  const std::vector<Cell> found = take(role);
  if (found.size() > 1)
    throw InputError("columns \"{}\" and \"{}\" cannot be joined; name one in data.columns", found[0].column,
                     found[1].column);
  return found.empty() || is_blank(*found[0].value) ? std::nullopt : std::optional(found[0]);
}

std::vector<Cell> RoleReader::take_each(Role role) {
  static const Json null;
  std::vector<Cell> found = take(role);
  if (std::ranges::all_of(found, [](const Cell& cell) { return is_blank(*cell.value); })) return {};
  const auto named = options.columns.names.find(role);
  if (named == options.columns.names.end()) return found;
  found.clear();
  for (const std::string& name : named->second)
    found.push_back(row_cells.find(name).value_or(Cell{name, &null}));
  return found;
}

std::optional<double> RoleReader::read_number(Role role, double least, double most) {
  const auto cell = take_one(role);
  const auto number = cell ? as_written_number(*cell->value) : std::nullopt;
  if (cell && !(number >= least && number <= most)) {
    throw InputError("column \"{}\": found {}; expected a number{}", excerpt(cell->column),
                     excerpt(dump_json(*cell->value)),
                     std::isfinite(most) ? fmt::format(" from {:g} to {:g}", least, most)
                                         : ", with a point before any decimals");
  }
  return number;
}

}  // namespace prefopt
