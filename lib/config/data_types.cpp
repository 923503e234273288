#include "config/data_types.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/unicode.h"

namespace prefopt {
namespace {

constexpr std::array<std::pair<std::string_view, std::string Columns::*>, 4> kColumnRoles{{
    {"prompt", &Columns::prompt},
    {"chosen", &Columns::chosen},
    {"rejected", &Columns::rejected},
    {"system", &Columns::system},
}};

std::optional<Columns> read_columns(const YAML::Node& node) {
  Columns named;
  if (const auto list = text_list().read(node); list && (list->size() == 2 || list->size() == 3)) {
    named.no_prompt = list->size() == 2;
    if (!named.no_prompt) named.prompt = list->front();
    named.chosen = (*list)[list->size() - 2];
    named.rejected = list->back();
  } else if (node.IsMap()) {
    for (const auto& entry : node) {
      const auto* role = std::ranges::find(kColumnRoles, to_lower(trim(entry.first.Scalar())),
                                           [](auto& r) { return r.first; });
      const auto name = text("").read(entry.second);
      if (role == kColumnRoles.end() || !name || !(named.*role->second).empty()) return std::nullopt;
      named.*role->second = *name;
    }
  } else if (!is_unset(node, "null")) {
    return std::nullopt;
  }
  return named;
}

std::string write_columns(const Columns& named) {
  if (named.no_prompt) return text_list().write({named.chosen, named.rejected});
  std::vector<std::string> entries;
  for (const auto& [role, field] : kColumnRoles) {
    if (!(named.*field).empty()) entries.push_back(fmt::format("{}: {}", role, text("").write(named.*field)));
  }
  return entries.empty() ? "null" : fmt::format("{{{}}}", fmt::join(entries, ", "));
}

/// Calls `visit` with the name, the field and the type of each optional entry of a source's map.
template <class SourceReference, class Visit>
void for_each_entry(SourceReference& source, const Visit& visit) {
  visit("subset", source.subset, text("a name"));
  visit("split", source.split, text("a name"));
  visit("revision", source.revision, text("a branch, tag or commit"));
  visit("columns", source.columns, columns());
  visit("rows", source.rows, integer(1));
  visit("fraction", source.fraction, number({.high = 1, .open_low = true}));
}

Source read_source_map(const YAML::Node& map) {
  Source source;
  std::set<std::string> seen;
  for (const auto& entry : map) {
    const std::string& key = entry.first.Scalar();
    if (!seen.insert(key).second) throw InputError("a source has `{}` twice; keep one", excerpt(key));
    bool known = key == "path";
    if (known) source.path = text("").read(entry.second).value_or("");
    for_each_entry(source, [&](const char* name, auto& field, const auto& type) {
      if (key != name) return;
      known = true;
      if (is_unset(entry.second, "null")) return;
      field = type.read(entry.second);
      if (!field) throw InputError("a source's `{}` must be {}", name, type.description);
    });
    if (!known) {
      throw InputError(
          "a source has no key \"{}\" (known: path, subset, split, revision, columns, rows, fraction)",
          excerpt(key));
    }
  }
  if (source.path.empty()) throw InputError("a source's map needs a `path`");
  if (source.rows && source.fraction) throw InputError("a source takes `rows` or `fraction`, not both");
  return source;
}

std::optional<std::vector<Source>> read_sources(const YAML::Node& node) {
  std::vector<Source> all;
  const auto take = [&](const YAML::Node& item) {
    const auto path = text("").read(item);
    if (path) all.emplace_back().path = *path;
    if (item.IsMap()) all.push_back(read_source_map(item));
    return path || item.IsMap();
  };
  const bool valid =
      node.IsSequence() ? std::all_of(node.begin(), node.end(), take) : is_unset(node, "null") || take(node);
  return valid ? std::optional(all) : std::nullopt;
}

std::string write_sources(const std::vector<Source>& all) {
  std::vector<std::string> items;
  for (const Source& source : all) {
    std::string entries;
    for_each_entry(source, [&](const char* name, const auto& field, const auto& type) {
      if (field) entries += fmt::format(", {}: {}", name, type.write(*field));
    });
    const std::string path = text("").write(source.path);
    items.push_back(entries.empty() ? path : fmt::format("{{path: {}{}}}", path, entries));
  }
  if (items.empty()) return "null";
  return items.size() == 1 ? items[0] : fmt::format("[{}]", fmt::join(items, ", "));
}

}  // namespace

ValueType<Columns> columns() {
  Json list = text_list().schema;
  list.update(Json{{"minItems", 2}, {"maxItems", 3}});
  Json map{{"type", "object"}, {"additionalProperties", false}};
  for (const auto& role : kColumnRoles) map["properties"][std::string(role.first)] = text("").schema;
  return {
      "[prompt, chosen, rejected], [chosen, rejected], a map of prompt, chosen, rejected and system, or null",
      any_of({list, map, {{"type", "null"}}}), read_columns, write_columns};
}

ValueType<std::vector<Source>> sources() {
  const Json null{{"type", "null"}};
  Json map{{"type", "object"}, {"additionalProperties", false}, {"required", Json::array({"path"})}};
  map["properties"]["path"] = text("").schema;
  const Source blank;
  for_each_entry(blank, [&](const char* name, const auto& /*field*/, const auto& type) {
    map["properties"][name] = any_of({type.schema, null});
  });
  const Json one = any_of({text("").schema, map});
  return {"a source or a list of sources", any_of({one, {{"type", "array"}, {"items", one}}, null}),
          read_sources, write_sources, true};
}

}  // namespace prefopt
