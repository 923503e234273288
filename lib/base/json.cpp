#include "base/json.h"

#include <array>

#include "base/json_builder.h"
#include "base/lfs.h"
#include "base/text_file.h"
#include "base/unicode.h"

namespace prefopt {
namespace {

constexpr size_t kMaxJsonFileBytes = size_t{256} << 20;

/// The length of the number that `text` starts with, or 0.
size_t number_bytes(std::string_view text) {
  constexpr size_t kLongest = 400;
  if (text[0] != '-' && (text[0] < '0' || text[0] > '9')) return 0;
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789+-.eE"));
  if (number.size() > kLongest)
    throw InputError("a number is longer than the limit of {} characters", kLongest);
  return Json::accept(number) ? number.size() : 0;
}

/// The length of the `NaN`, `Infinity` or `-Infinity` that `text` starts with, or 0.
size_t non_finite_bytes(std::string_view text) {
  if (text[0] != 'N' && text[0] != 'I' && text[0] != '-') return 0;
  for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
    if (text.starts_with(word)) return word.size();
  }
  return 0;
}

size_t closing_quote(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  return at;
}

/// Enforces the limits before a tree is built, and rewrites numbers.
std::string screen(std::string_view text, int most_keys, bool is_row) {
  std::string screened;
  std::array<int, kMaxJsonDepth + 1> keys{};
  size_t depth = 0;
  size_t copied = 0;
  int64_t values = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto rewrite = [&](size_t size, std::string_view replacement) {
      screened.append(text.substr(copied, at - copied)).append(replacement);
      copied = at + size;
      at = copied - 1;
    };
    const char c = text[at];
    // A row has a lower limit of its own.
    if (!is_row && (c == ',' || c == '[' || c == '{') && ++values > kMaxJsonValues)
      throw InputError("it holds more than the limit of {} values", kMaxJsonValues);
    if (c == '"') {
      at = closing_quote(text, at);
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) throw InputError("nested deeper than the limit of {}", kMaxJsonDepth);
      keys[depth] = 0;
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    } else if (c == ':' && ++keys[depth] > most_keys) {
      throw InputError("an object has more than the limit of {} keys", most_keys);
    } else if (const size_t word = non_finite_bytes(text.substr(at)); word > 0) {
      rewrite(word, "null");
    } else if (const size_t size = is_row && depth == 1 ? number_bytes(text.substr(at)) : 0; size > 0) {
      rewrite(size, fmt::format("\"{}\"", text.substr(at, size)));
    }
  }
  return screened.append(text.substr(copied));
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
    if constexpr (std::is_same_v<Document, Json>) {
      return parse_in_order(screen(text, most_keys, is_row));
    } else {
      return Document::parse(screen(text, kMaxJsonValues, is_row));
    }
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
