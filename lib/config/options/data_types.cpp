#include "config/options/data_types.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

std::optional<std::vector<std::string>> read_names(const YAML::Node& node) {
  const auto names = texts().read(node);
  return names && !names->empty() ? names : std::nullopt;
}

std::string write_names(const std::vector<std::string>& names) {
  return names.size() == 1 ? text("").write(names[0]) : text_list().write(names);
}

std::string write_map(const std::vector<std::string>& entries) {
  return entries.empty() ? "null" : fmt::format("{{{}}}", fmt::join(entries, ", "));
}

std::optional<Columns> read_columns(const YAML::Node& node) {
  Columns named;
  if (const auto list = text_list().read(node); list && (list->size() == 2 || list->size() == 3)) {
    named.no_prompt = list->size() == 2;
    if (!named.no_prompt) named.names[Role::prompt] = {list->front()};
    named.names[Role::chosen] = {(*list)[list->size() - 2]};
    named.names[Role::rejected] = {list->back()};
  } else if (node.IsMap()) {
    for (const auto& entry : node) {
      const auto* role = std::ranges::find(kRoleNames, to_lower(trim(entry.first.Scalar())));
      const auto names = read_names(entry.second);
      if (role == kRoleNames.end() || !names ||
          !named.names.emplace(static_cast<Role>(role - kRoleNames.begin()), *names).second)
        return std::nullopt;
    }
  } else if (!is_unset(node, "null")) {
    return std::nullopt;
  }
  return named;
}

std::string write_columns(const Columns& named) {
  if (named.no_prompt)
    return text_list().write({named.names.at(Role::chosen)[0], named.names.at(Role::rejected)[0]});
  std::vector<std::string> entries;
  for (const auto& [role, names] : named.names)
    entries.push_back(fmt::format("{}: {}", name_of(role), write_names(names)));
  return write_map(entries);
}

constexpr std::array kOutcomes{std::pair{"a", &WinnerValues::a}, std::pair{"b", &WinnerValues::b},
                               std::pair{"tie", &WinnerValues::tie}};

std::optional<WinnerValues> read_winner(const YAML::Node& node) {
  WinnerValues values;
  if (!node.IsMap()) return is_unset(node, "null") ? std::optional(values) : std::nullopt;
  std::set<std::string> seen;
  for (const auto& entry : node) {
    const auto* outcome = std::ranges::find(kOutcomes, to_lower(trim(entry.first.Scalar())),
                                            [](const auto& each) { return each.first; });
    const auto words = read_names(entry.second);
    if (outcome == kOutcomes.end() || !words || !(values.*outcome->second).empty()) return std::nullopt;
    for (const std::string& word : values.*outcome->second = *words) {
      if (!seen.insert(to_lower(trim(word))).second)
        throw InputError("the winner's value \"{}\" has two meanings; keep one", excerpt(word));
    }
  }
  return values.a.empty() || values.b.empty() ? std::nullopt : std::optional(values);
}

std::string write_winner(const WinnerValues& values) {
  std::vector<std::string> entries;
  for (const auto& [name, field] : kOutcomes) {
    if (!(values.*field).empty()) entries.push_back(fmt::format("{}: {}", name, write_names(values.*field)));
  }
  return write_map(entries);
}

std::optional<Thumbs> read_thumbs(const YAML::Node& node) {
  Thumbs values;
  values.by_rank = node.IsScalar() && node.Scalar() == "best";
  if (!node.IsMap()) return values.by_rank || is_unset(node, "null") ? std::optional(values) : std::nullopt;
  for (const auto& entry : node) {
    const std::string& key = entry.first.Scalar();
    const auto words = read_names(entry.second);
    const auto bound = number({.low = -1e300}).read(entry.second);
    if (words && (key == "up" || key == "down")) {
      (key == "up" ? values.up : values.down) = *words;
    } else if (bound && (key == "at_least" || key == "at_most")) {
      (key == "at_least" ? values.at_least : values.at_most) = bound;
    } else {
      return std::nullopt;
    }
  }
  for (const std::string& word : values.up) {
    if (std::ranges::count(values.down, word) > 0)
      throw InputError("\"{}\" is both up and down; keep one", excerpt(word));
  }
  if (values.at_least && values.at_most >= values.at_least)
    throw InputError("at_most, the highest thumbs-down, must be below at_least, the lowest thumbs-up");
  const bool by_words = !values.up.empty() && !values.down.empty() && !values.at_least && !values.at_most;
  const bool by_bounds = values.at_least && values.up.empty() && values.down.empty();
  return by_words || by_bounds ? std::optional(values) : std::nullopt;
}

std::string write_thumbs(const Thumbs& values) {
  if (values.by_rank) return "best";
  std::vector<std::string> entries;
  if (!values.up.empty()) entries = {"up: " + write_names(values.up), "down: " + write_names(values.down)};
  if (values.at_least) entries.push_back("at_least: " + number({}).write(*values.at_least));
  if (values.at_most) entries.push_back("at_most: " + number({}).write(*values.at_most));
  return write_map(entries);
}

/// Reads a chat template's variable. Only a scalar without quotes can be a boolean or a number.
Json read_argument(const YAML::Node& node, int& values_left) {
  if (--values_left < 0) throw InputError("it has too many values; put long ones into the template itself");
  if (node.IsNull()) return {};
  if (node.IsScalar()) {
    const Json parsed = Json::parse(to_lower(node.Scalar()), nullptr, false);
    return node.Tag() != "!" && (parsed.is_boolean() || parsed.is_number()) ? parsed : Json(node.Scalar());
  }
  Json value = node.IsMap() ? Json::object() : Json::array();
  for (const auto& entry : node) {
    if (node.IsMap()) value[entry.first.Scalar()] = read_argument(entry.second, values_left);
    if (!node.IsMap()) value.push_back(read_argument(entry, values_left));
  }
  return value;
}

/// Calls `visit` with the name, the field and the type of each optional entry of a source's map.
template <class SourceReference, class Visit>
void for_each_entry(SourceReference& source, const Visit& visit) {
  visit("subset", source.subset, text("a name"));
  visit("split", source.split, text("a name"));
  visit("revision", source.revision, text("a branch, tag or commit"));
  visit("columns", source.columns, columns());
  visit("winner", source.winner, winner_values());
  visit("where", source.where, filter());
  visit("weight", source.weight, number({.high = 1000, .open_low = true}));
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
          "a source has no key \"{}\" (known: path, subset, split, revision, columns, winner, where, weight, "
          "rows, fraction)",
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
  for (const std::string_view role : kRoleNames) map["properties"][std::string(role)] = texts().schema;
  return {
      fmt::format("[prompt, chosen, rejected], [chosen, rejected], a map from roles ({}) to names, or null",
                  fmt::join(kRoleNames, ", ")),
      any_of({list, map, {{"type", "null"}}}), read_columns, write_columns};
}

ValueType<WinnerValues> winner_values() {
  const Json value{{"type", {"string", "number", "boolean"}}};
  Json map{{"type", "object"}, {"additionalProperties", false}, {"required", Json::array({"a", "b"})}};
  for (const auto& outcome : kOutcomes)
    map["properties"][outcome.first] = any_of({value, {{"type", "array"}, {"items", value}}});
  return {"a map from a, b and any tie to a value or a list of values, or null",
          any_of({map, {{"type", "null"}}}), read_winner, write_winner};
}

ValueType<Thumbs> thumbs() {
  const Json word{{"type", {"string", "number", "boolean"}}}, bound{{"type", "number"}};
  const Json words = any_of({word, {{"type", "array"}, {"items", word}}});
  const Json map{{"type", "object"},
                 {"additionalProperties", false},
                 {"properties", {{"up", words}, {"down", words}, {"at_least", bound}, {"at_most", bound}}}};
  return {"a map from up and down to labels, a map from at_least and any at_most to a score, best, or null",
          any_of({map, {{"enum", Json::array({"best", nullptr})}}}), read_thumbs, write_thumbs};
}

ValueType<int64_t> length_limit() {
  const auto stated = unset_or("auto", integer(2));
  return {stated.description, stated.schema,
          [=](const YAML::Node& node) {
            const auto length = stated.read(node);
            return length ? std::optional(length->value_or(DataConfig::kAutoLength)) : std::nullopt;
          },
          [=](int64_t length) {
            return stated.write(length == DataConfig::kAutoLength ? std::nullopt : std::optional(length));
          }};
}

ValueType<std::string> template_arguments() {
  return {"a map from names to values",
          {{"type", {"object", "null"}}},
          [](const YAML::Node& node) -> std::optional<std::string> {
            if (!node.IsMap()) return is_unset(node, "null") ? std::optional("{}") : std::nullopt;
            int values_left = 1000;
            return dump_json(read_argument(node, values_left));
          },
          [](const std::string& json) { return json; }};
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
