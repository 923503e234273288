#pragma once

#include <yaml-cpp/yaml.h>

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "base/json/json.h"
#include "config/choices.h"
#include "config/limits.h"

namespace prefopt {

/// A type of option value, with the functions that read it from YAML and write it back.
template <class T>
struct ValueType {
  std::string description;                                  ///< completes "expected ..."
  Json schema;                                              ///< JSON Schema of the usual spellings
  std::function<std::optional<T>(const YAML::Node&)> read;  ///< returns nothing for a wrong type or range
  std::function<std::string(const T&)> write;               ///< one spelling for each value
  bool is_text = false;  ///< whether a command-line value is taken verbatim
};

/// An interval of numbers; each end is included unless marked open.
struct Range {
  double low = 0;
  double high = std::numeric_limits<double>::infinity();
  bool open_low = false;
  bool open_high = false;
};

inline constexpr Range kEpsilonRange{.low = 1e-3, .high = 1000};
inline constexpr Range kDeltaRange{.low = 1e-30, .high = 1, .open_high = true};

ValueType<bool> boolean();
ValueType<int64_t> integer(int64_t low, int64_t high = kLargestCount);
ValueType<double> number(Range range);
/// The type of a fraction, which may also be written `true` or `false`.
ValueType<double> share();
/// The type of a size: "6GB" or "500 MB" in powers of ten, "4GiB" in powers of two, or plain bytes.
ValueType<int64_t> byte_count();
ValueType<std::string> text(std::string description);
/// The type of an HTTP server's address. It is stored and shown, so a secret goes in `key_variable` instead.
ValueType<std::string> server_url(const char* key_variable);
ValueType<std::string> one_of(const std::vector<std::string>& words);
ValueType<std::vector<std::string>> text_list();
/// The type of a text or a list of texts; null is the empty list.
ValueType<std::vector<std::string>> texts();
/// The type of a list of names. It reads like texts(), but a command-line value is always parsed as YAML.
ValueType<std::vector<std::string>> names();
/// The type of a name or a list of names. The word given as `all` reads as an empty list.
ValueType<std::vector<std::string>> names_or(const std::string& all);

/// A JSON Schema that accepts what any of `schemas` accepts.
Json any_of(const std::vector<Json>& schemas);

/// Whether `node` says "not set": null, or `auto` where the option has one.
bool is_unset(const YAML::Node& node, const std::string& word);

/// The type of an enum of config/choices.h.
template <Choice T>
ValueType<T> choice() {
  const auto words = words_of(T());
  const ValueType<std::string> word = one_of({words.begin(), words.end()});
  return {word.description, word.schema,
          [=](const YAML::Node& node) { return parse_choice<T>(word.read(node).value_or("")); },
          [](T value) { return std::string(format_as(value)); }};
}

/// The type of an enum of config/choices.h or `auto`, which reads as an empty optional.
template <Choice T>
ValueType<std::optional<T>> choice_or_auto() {
  std::vector<std::string> words{"auto"};
  for (const char* each : words_of(T())) words.emplace_back(each);
  const ValueType<std::string> word = one_of(words);
  return {word.description, word.schema,
          [=](const YAML::Node& node) {
            const auto read = word.read(node);
            return read ? std::make_optional(parse_choice<T>(*read)) : std::nullopt;
          },
          [](const std::optional<T>& value) { return std::string(value ? format_as(*value) : "auto"); }};
}

/// Extends `type` with the `word` ("auto" or "null") that leaves the choice to prefopt.
template <class T>
ValueType<std::optional<T>> unset_or(const std::string& word, const ValueType<T>& type) {
  using Read = std::optional<std::optional<T>>;
  return {type.description + ", or " + word,
          any_of({type.schema,
                  {{"enum", word == "auto" ? Json::array({word, nullptr}) : Json::array({nullptr})}}}),
          [=](const YAML::Node& node) -> Read {
            if (is_unset(node, word)) return Read(std::in_place);
            const std::optional<T> value = type.read(node);
            return value ? Read(std::in_place, *value) : std::nullopt;
          },
          [=](const std::optional<T>& value) { return value ? type.write(*value) : word; }, type.is_text};
}

}  // namespace prefopt
