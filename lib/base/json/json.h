#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "base/error.h"
#include "base/os/files.h"

namespace prefopt {

/// JSON that keeps the order of keys, which templates and people see. Its look-ups take linear time.
using Json = nlohmann::ordered_json;
/// JSON with sorted keys, for objects with very many of them, such as a vocabulary.
using LargeJson = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;
inline constexpr int kMaxJsonKeys = 20'000;  ///< the most keys in one object of a `Json`
/// The most values in one document, other than a row. The largest tokenizers have about two million.
inline constexpr int kMaxJsonValues = 5'000'000;

/// Parses JSON within the kMaxJson* limits. Python's `NaN` and `Infinity` read as null.
template <class Document = Json>
Document parse_json(std::string_view text);

/// Parses a row of data. Its top-level numbers read as strings, as they are spelled: 1.50 is "1.50".
Json parse_json_row(std::string_view text);

/// Reads a file that holds one JSON object.
template <class Document = Json>
Document read_json_object(const fs::path& path, int most_keys = kMaxJsonKeys);

/// Serialises JSON and never fails: bytes that are not UTF-8, which a path may hold, become U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

/// The member `key`, or null if it is absent.
template <class Document>
const Document& member(const Document& object, const std::string& key) {
  static const Document absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

/// The member `key` as a T, or `fallback` if it is absent or null.
template <class T, class Document>
T member_or(const Document& object, const std::string& key, T fallback) {
  const Document& value = member(object, key);
  if (value.is_null()) return fallback;
  const bool fits = std::is_same_v<T, bool>       ? value.is_boolean()
                    : std::is_integral_v<T>       ? value.is_number_integer()
                    : std::is_floating_point_v<T> ? value.is_number()
                                                  : value.is_string();
  if (!fits) throw InputError("\"{}\" has the wrong type: {:.60}", key, value.dump());
  return value.template get<T>();
}

/// Runs `work` on a file's JSON, like at_place(). A missing or mistyped member becomes an InputError.
template <class Work>
decltype(auto) in_json_file(const fs::path& path, Work&& work) {
  try {
    return at_place(path.string(), std::forward<Work>(work));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw InputError("{}: unexpected content ({}); restore the file from its source", path.string(),
                     message.substr(message.find(']') + 2));
  }
}

}  // namespace prefopt
