#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/text/dates.h"
#include "base/text/unicode.h"
#include "config/options/data_types.h"

namespace prefopt {

namespace {

/// Reads a value or a list of values. A null reads as an empty text.
std::vector<std::string> read_filter_values(const YAML::Node& node) {
  std::vector<std::string> values;
  const auto take = [&](const YAML::Node& item) {
    if (!item.IsScalar() && !item.IsNull()) throw InputError("a list may hold only plain values");
    values.push_back(item.IsNull() ? "" : item.Scalar());
  };
  node.IsSequence() ? static_cast<void>(std::for_each(node.begin(), node.end(), take)) : take(node);
  if (values.empty()) throw InputError("the list is empty; name at least one value");
  return values;
}

std::optional<double> bound_as_number(const std::string& bound) {
  return number({.low = -1e300}).read(YAML::Node(bound));
}

void check_bounds(const Condition& condition) {
  const auto& [column, values, excludes, low, high] = condition;
  if (!low || !high) return;
  if (is_iso_date(*low) != is_iso_date(*high))
    throw InputError("one bound is a date and the other a number; write both the same way");
  if (is_iso_date(*low) ? compare_dates(*low, *high) > 0 : bound_as_number(*low) > bound_as_number(*high))
    throw InputError("at_least is above at_most, so no row could pass; exchange them");
}

Condition read_condition(const std::string& column, const YAML::Node& node) {
  if (!node.IsMap()) return {column, read_filter_values(node)};
  Condition condition{column};
  if (node.size() == 0) throw InputError("the map is empty; give at_least, at_most or not");
  for (const auto& entry : node) {
    const std::string& key = entry.first.Scalar();
    if (key == "not") {
      condition.values = read_filter_values(entry.second);
      condition.excludes = true;
    } else if (key == "at_least" || key == "at_most") {
      const std::string& bound = entry.second.Scalar();
      if (!is_iso_date(bound) && !bound_as_number(bound))
        throw InputError("{} must be a number, or a date such as 2026-12-31", key);
      (key == "at_least" ? condition.at_least : condition.at_most) = bound;
    } else {
      throw InputError("there is no condition \"{}\" (known: at_least, at_most, not)", excerpt(key));
    }
  }
  check_bounds(condition);
  return condition;
}

std::optional<Filter> read_filter(const YAML::Node& node) {
  Filter conditions;
  if (!node.IsMap()) return is_unset(node, "null") ? std::optional(conditions) : std::nullopt;
  for (const auto& entry : node) {
    const std::string& column = entry.first.Scalar();
    if (column.empty()) return std::nullopt;
    if (std::ranges::count(conditions, column, &Condition::column) > 0)
      throw InputError("the column \"{}\" is named twice; join its conditions", excerpt(column));
    conditions.push_back(at_place(fmt::format("column \"{}\"", excerpt(column)),
                                  [&] { return read_condition(column, entry.second); }));
  }
  std::ranges::sort(conditions, {}, &Condition::column);
  return conditions;
}

std::string write_condition(const Condition& condition) {
  const auto quoted = [](const std::string& value) { return value.empty() ? "null" : text("").write(value); };
  std::vector<std::string> values, entries;
  std::ranges::transform(condition.values, std::back_inserter(values), quoted);
  std::string listed = values.size() == 1 ? values[0] : fmt::format("[{}]", fmt::join(values, ", "));
  if (condition.excludes) entries.push_back("not: " + listed);
  if (condition.at_least) entries.push_back("at_least: " + quoted(*condition.at_least));
  if (condition.at_most) entries.push_back("at_most: " + quoted(*condition.at_most));
  return entries.empty() ? listed : fmt::format("{{{}}}", fmt::join(entries, ", "));
}

std::string write_filter(const Filter& conditions) {
  std::vector<std::string> entries;
  for (const Condition& condition : conditions)
    entries.push_back(fmt::format("{}: {}", text("").write(condition.column), write_condition(condition)));
  return fmt::format("{{{}}}", fmt::join(entries, ", "));
}

}  // namespace

ValueType<Filter> filter() {
  return {"a map from columns to a value, a list of values, or a map of at_least, at_most and not",
          {{"type", {"object", "null"}}},
          read_filter,
          write_filter};
}

}  // namespace prefopt
