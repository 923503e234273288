#include "data/columns.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/spelling.h"
#include "base/unicode.h"
#include "data/messages.h"
#include "text/normalizer.h"

namespace prefopt {
namespace {

[[noreturn]] void no_column(const Json& object, const std::string& name) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_array() && !value.empty() && value[0].contains(name))
      throw InputError("the rows are inside \"{}\"; make that list the whole file", excerpt(key));
  }
  throw InputError("no column \"{}\" (found: {}); name yours in data.columns", name, column_names(object));
}

}  // namespace

Json Cell::content(bool text_cells) const {
  return at_place(fmt::format("column \"{}\"", excerpt(column)), [&]() -> Json {
    if (value->contains("0") ||
        (value->is_array() && value->size() > 1 && std::ranges::all_of(*value, &Json::is_string))) {
      throw InputError(
          "found many texts; write one object for each row, as pandas does with orient=\"records\"");
    }
    if (value->is_structured()) return parse_messages(*value);
    if (value->is_number()) return number_as_text(*value);
    if (!value->is_string())
      throw InputError("found {}; expected a string in quotes or a list of messages", dump_json(*value));
    const auto messages = messages_in_text(value->get_ref<const std::string&>(), text_cells);
    return messages ? *messages : *value;
  });
}

std::optional<Cell> find_cell(const Json& object, const std::string& name) {
  if (const auto exact = object.find(name); exact != object.end()) return Cell{name, &*exact};
  const std::string wanted = to_lower(trim(name));
  std::optional<Cell> found;
  for (const auto& [column, value] : object.items()) {
    if (to_lower(trim(column)) != wanted) continue;
    if (found)
      throw InputError("both \"{}\" and \"{}\" could be the column \"{}\"; name one in data.columns",
                       found->column, column, name);
    found = Cell{column, &value};
  }
  return found;
}

std::optional<Cell> find_role(const Json& object, const std::string& named, Names usual) {
  if (!named.empty()) {
    if (auto cell = find_cell(object, named)) return cell;
    no_column(object, named);
  }
  for (const char* name : usual) {
    if (auto cell = find_cell(object, name)) return cell;
  }
  return std::nullopt;
}

Cell require_role(const Json& object, const std::string& named, Names usual) {
  if (auto cell = find_role(object, named, usual)) return *cell;
  no_column(object, *usual.begin());
}

bool suggests_prompt(const std::string& name) {
  return name == "instruction" || name == "input" || name == "query" || name == "context" ||
         (name.size() < 9 && edit_distance(name, "prompt") == 1);
}

bool is_used_column(std::string_view name, const Columns& columns) {
  constexpr std::array<Names, 6> kUsual{usual::kPrompt,   usual::kSystem, usual::kAnswer,
                                        usual::kRejected, usual::kIds,    usual::kVariables};
  const std::string plain = to_lower(trim(name));
  const auto is_it = [&](std::string_view each) { return !each.empty() && to_lower(trim(each)) == plain; };
  return suggests_prompt(plain) ||
         std::ranges::any_of(kUsual, [&](Names names) { return std::ranges::any_of(names, is_it); }) ||
         std::ranges::any_of(
             std::array{columns.prompt, columns.chosen, columns.rejected, columns.system, columns.unit},
             is_it);
}

std::string column_names(const Json& object) {
  constexpr size_t kMostShown = 20;
  std::vector<std::string> found;
  for (const auto& entry : object.items()) {
    if (found.size() < kMostShown) found.push_back(excerpt(entry.key()));
  }
  return found.empty() ? "none" : fmt::to_string(fmt::join(found, ", "));
}

std::string unit_of(const Json& object, const std::string& column) {
  const auto cell = find_cell(object, column);
  if (!cell)
    throw InputError("no column \"{}\"; name the one with the users' ids in privacy.unit_column", column);
  const Json& value = *cell->value;
  static const Normalizer compatible(LargeJson{{"type", "NFKC"}});
  std::string id(trim(compatible(value.is_string() ? value.get<std::string>() : value.dump())));
  // Tools write these for a missing value. Such a row's owner is unknown, and may have other rows.
  constexpr std::array<std::string_view, 8> kGaps{"",    "null", "none", "nan",
                                                  "n/a", "#n/a", "inf",  "infinity"};
  if (value.is_structured() || std::ranges::count(kGaps, to_lower(id)) > 0 ||
      (id.starts_with('#') && id.ends_with('!')))
    throw InputError("column \"{}\", which is privacy.unit_column, must hold an id: a text or a number",
                     column);
  // pandas writes whole numbers as 17.0 once their column has had a missing value.
  const size_t point = id.find_first_not_of("-0123456789");
  if (point != std::string::npos && point > 0 && id[point] == '.' &&
      id.find_first_not_of('0', point + 1) == std::string::npos)
    id.resize(point);
  return id;
}

}  // namespace prefopt
