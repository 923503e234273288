#include "data/rows/filter.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/crypto/hash.h"
#include "base/text/dates.h"
#include "base/text/unicode.h"
#include "data/rows/messages.h"

namespace prefopt {

namespace {

/// Compares a value with a bound. The result is below 0 if the value is the lower.
int compare_with_bound(const Json& value, const std::string& bound, const std::string& column) {
  const bool is_date = is_iso_date(bound);
  const std::string text(trim(json_as_text(value)));
  if (is_date && is_iso_date(text)) return compare_dates(text, bound);
  if (const auto number = is_date ? std::nullopt : as_written_number(value)) {
    const double limit = as_number(bound).value_or(NAN);
    return *number < limit ? -1 : *number > limit ? 1 : 0;
  }
  throw InputError("column \"{}\": found {}, and data.where compares it with {}, so it must be {}",
                   excerpt(column), excerpt(dump_json(value)), bound,
                   is_date ? "a date in that form" : "a number");
}

std::string describe_match(const Condition& condition, const std::string& value) {
  return fmt::format("\"{}\" in the column \"{}\"", excerpt(value), excerpt(condition.column));
}

bool meets(const Condition& condition, const Json& value, ColumnFindings& findings) {
  bool has_value = false;
  const auto compare = [&](const Json& item) {
    const std::string own = is_blank(item) ? "" : canonical_value(item);
    for (const std::string& each : condition.values) {
      const bool is_on_day = is_iso_date(each) && is_iso_date(to_upper(own)) && compare_dates(own, each) == 0;
      if (canonical_value(each) != own && !is_on_day) continue;
      findings.matched_values.insert(describe_match(condition, each));
      has_value = true;
    }
  };
  // A list, such as one of tags, has each of its items.
  if (const Json items = unpacked(value); items.is_array() && !items.empty()) {
    std::ranges::for_each(items, compare);
  } else {
    compare(items);
  }
  if (!condition.values.empty() && has_value == condition.excludes) return false;
  if (!condition.at_least && !condition.at_most) return true;
  return !is_blank(value) &&
         (!condition.at_least || compare_with_bound(value, *condition.at_least, condition.column) >= 0) &&
         (!condition.at_most || compare_with_bound(value, *condition.at_most, condition.column) <= 0);
}

}  // namespace

std::optional<uint64_t> filter_row(const Json& object, const WantedColumns& columns,
                                   ColumnFindings& findings) {
  if ((columns.where.empty() && columns.split_by.empty()) || !object.is_object()) return 0;
  const RowCells cells(own_columns(object), false);
  findings.first_columns = column_names(cells.object());
  const auto value_of = [&](const std::string& column) {
    const auto cell = cells.find(column);
    if (cell) findings.add_filter_value(column, excerpt(json_as_text(*cell->value)));
    return cell ? *cell->value : Json();
  };
  bool passes = true;
  for (const Condition& condition : columns.where)
    passes &= meets(condition, value_of(condition.column), findings);
  if (!passes) {
    // A row that is left out still shows that a name in `data.columns` is no mistake.
    for (const auto& [role, names] : columns.names) {
      if (cells.find(names[0])) findings.roles.insert(role);
    }
    return std::nullopt;
  }
  const auto id = columns.split_by.empty() || value_of(columns.split_by).is_null()
                      ? std::nullopt
                      : id_in(cells, columns.split_by);
  return id ? fingerprint(std::as_bytes(std::span(*id))) : 0;
}

std::vector<std::string> find_unmatched_values(const Filter& where, const ColumnFindings& findings) {
  std::vector<std::string> unmatched;
  for (const Condition& condition : where) {
    for (const std::string& value : condition.values) {
      if (std::string match = describe_match(condition, value);
          !value.empty() && !findings.matched_values.contains(match))
        unmatched.push_back(std::move(match));
    }
  }
  return unmatched;
}

std::string find_filter_mistake(const WantedColumns& columns, const Counts& counts) {
  const ColumnFindings& findings = counts.findings;
  if (findings.first_columns.empty()) return "";
  std::vector<std::string> seen;
  for (const Condition& condition : columns.where) {
    const auto values = findings.filter_values.find(condition.column);
    if (values == findings.filter_values.end())
      return fmt::format(
          "data.where names the column \"{}\", which no row has (found: {}); check the name, or move the "
          "condition to the `where` of the source that has it",
          excerpt(condition.column), findings.first_columns);
    seen.push_back(fmt::format("\"{}\" has {}{}", excerpt(condition.column), fmt::join(values->second, ", "),
                               values->second.size() == ColumnFindings::kMostFilterValues ? ", ..." : ""));
  }
  if (counts.count(Drop::filtered) == counts.rows)
    return printable(
        fmt::format("data.where keeps none of its rows ({}); change the conditions", fmt::join(seen, "; ")));
  if (!columns.split_by.empty() && !findings.filter_values.contains(columns.split_by))
    return fmt::format("data.split_by names the column \"{}\", which no row has (found: {}); check the name",
                       excerpt(columns.split_by), findings.first_columns);
  return "";
}

}  // namespace prefopt
