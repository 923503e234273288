#include "base/json/json.h"

#include <array>

#include "base/json/json_builder.h"
#include "base/lfs.h"
#include "base/os/text_file.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

constexpr size_t kMaxJsonFileBytes = size_t{256} << 20;

/// Replaces `NaN` and `Infinity` outside strings with null. Python writes them, but JSON has neither.
std::string without_non_finite(std::string_view text) {
  std::string standard;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    constexpr auto kWords = std::to_array<std::string_view>({"NaN", "Infinity", "-Infinity"});
    const auto* word = std::ranges::find_if(
        kWords, [&](auto each) { return !is_quoted && text.substr(at).starts_with(each); });
    const size_t length = word != kWords.end() ? word->size() : text[at] == '\\' ? 2 : 1;
    standard += word != kWords.end() ? "null" : text.substr(at, length);
    is_quoted ^= text[at] == '"';
    at += length - 1;
  }
  return standard;
}

/// The parser's message without its prefix and the quoted input, which can be a whole row.
std::string describe(const Json::exception& error, bool one_line) {
  std::string_view message = error.what();
  message = message.substr(message.find(']') + 2);
  message = message.substr(0, message.find("; last read"));
  if (message.starts_with("parse error at ")) message.remove_prefix(std::size("parse error at ") - 1);
  if (one_line && message.starts_with("line 1, ")) message.remove_prefix(std::size("line 1, ") - 1);
  return std::string(message.substr(0, 200));
}

template <class Document>
Document parse(std::string_view text, int most_keys, bool is_row) {
  // The parser takes a zero byte for the end of its input, and would drop what follows.
  if (text.find('\0') != std::string_view::npos)
    throw InputError("not valid JSON (it holds a zero byte); save the file as UTF-8");
  try {
    const bool is_standard = find_text(text, "NaN") == std::string_view::npos &&
                             find_text(text, "Infinity") == std::string_view::npos;
    const JsonRules rules{std::is_same_v<Document, Json> ? most_keys : kMaxJsonValues, is_row};
    return is_standard ? build_json<Document>(text, rules)
                       : build_json<Document>(without_non_finite(text), rules);
  } catch (const Json::exception& error) {
    const std::string_view start = trim_start(text);
    if (start.starts_with("```"))
      throw InputError("not valid JSON (it starts with a Markdown fence); remove the fence");
    if (start.starts_with('#') || start.starts_with('/'))
      throw InputError("not valid JSON (it starts with a comment); remove the comment");
    throw InputError("not valid JSON ({})", describe(error, text.find('\n') == std::string_view::npos));
  }
}

}  // namespace

template <class Document>
Document parse_json(std::string_view text) {
  return parse<Document>(text, kMaxJsonKeys, false);
}

Json parse_json_row(std::string_view text) { return parse<Json>(text, kMaxJsonKeys, true); }

template <class Document>
Document read_json_object(const fs::path& path, int most_keys) {
  return while_reading(path.string(), [&] {
    const std::string text = read_text(path, kMaxJsonFileBytes);
    if (text.starts_with(kLfsSignature)) throw InputError("{}: is {}", path.string(), kLfsPointer);
    return at_place(path.string(), [&] {
      auto document = parse<Document>(text, most_keys, false);
      if (!document.is_object()) throw InputError("expected a JSON object, found {}", document.type_name());
      return document;
    });
  });
}

template Json parse_json<Json>(std::string_view);
template LargeJson parse_json<LargeJson>(std::string_view);
template Json read_json_object<Json>(const fs::path&, int);
template LargeJson read_json_object<LargeJson>(const fs::path&, int);

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace prefopt
