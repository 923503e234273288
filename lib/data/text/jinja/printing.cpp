#include "data/text/jinja/printing.h"

#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>

#include "base/text/unicode.h"

namespace prefopt::jinja {
namespace {

using Kind = Value::Kind;

bool python_prints(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string quote_as_python(const std::string& text) {
  const char quote = text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? '"' : '\'';
  std::string quoted(1, quote);
  for (const std::string_view character : split_characters(text)) {
    const auto code = static_cast<uint32_t>(first_character(character).code);
    if (character[0] == quote || code == '\\') {
      quoted.append("\\").append(character);
    } else if (const size_t short_form = std::string_view("\n\r\t").find(character);
               short_form != std::string_view::npos) {
      quoted.append("\\").push_back("nrt"[short_form]);
    } else if (python_prints(code)) {
      quoted += character;
    } else if (code <= 0xFF) {
      quoted += fmt::format("\\x{:02x}", code);
    } else {
      quoted += code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
  }
  return quoted + quote;
}

std::string repr(const Value& value) {
  if (value.is(Kind::undefined)) return "Undefined";
  return value.is(Kind::string) ? quote_as_python(value.string()) : to_text(value);
}

std::string print_container(const Value& value) {
  std::vector<std::string> parts;
  if (value.is(Kind::dict)) {
    for (const auto& [key, item] : value.dict()) parts.push_back(repr(key) + ": " + repr(item));
    return fmt::format("{{{}}}", fmt::join(parts, ", "));
  }
  for (const Value& item : value.list()) parts.push_back(repr(item));
  if (!value.is_tuple()) return fmt::format("[{}]", fmt::join(parts, ", "));
  return fmt::format("({}{})", fmt::join(parts, ", "), parts.size() == 1 ? "," : "");
}

void write_json(const Value& value, const JsonStyle& style, int depth, std::string& out);

void write_json_container(const Value& value, const JsonStyle& style, int depth, std::string& out) {
  const bool is_dict = value.is(Kind::dict);
  Dict entries = is_dict ? value.dict() : Dict();
  if (!is_dict) {
    for (const Value& item : value.list()) entries.emplace_back(Value(), item);
  } else if (style.sort_keys) {
    std::ranges::stable_sort(entries, {}, [](const auto& entry) { return to_text(entry.first); });
  }
  const auto new_line = [&](int level) {
    if (!style.indent || entries.empty()) return;
    out += '\n';
    for (int i = 0; i < level; ++i) check_size(out.append(*style.indent).size());
  };
  out += is_dict ? '{' : '[';
  for (bool first = true; const auto& [key, item] : entries) {
    if (!std::exchange(first, false)) out += style.item_separator;
    new_line(depth + 1);
    if (is_dict) {
      write_json(key.is(Kind::string) ? key : Value(to_json(key, style)), style, depth, out);
      out += style.key_separator;
    }
    write_json(item, style, depth + 1, out);
  }
  new_line(depth);
  out += is_dict ? '}' : ']';
}

void write_json(const Value& value, const JsonStyle& style, int depth, std::string& out) {
  if (value.is(Kind::list) || value.is(Kind::dict)) {
    write_json_container(value, style, depth, out);
  } else if (value.is(Kind::string)) {
    out += Json(value.string()).dump(-1, ' ', style.ensure_ascii, Json::error_handler_t::replace);
  } else if (value.is(Kind::none)) {
    out += "null";
  } else if (value.is_number()) {
    out += to_lower(to_text(value));
  } else {
    throw InputError("tojson cannot write {}", value.describe());
  }
  check_size(out.size());
}

}  // namespace

std::string to_text(const Value& value) {
  switch (value.kind()) {
    case Kind::undefined:
      return "";
    case Kind::none:
      return "None";
    case Kind::boolean:
      return value.truthy() ? "True" : "False";
    case Kind::integer:
      return std::to_string(value.integer());
    case Kind::real: {
      const std::string digits = fmt::format("{}", value.real());
      return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
    }
    case Kind::string:
      return value.string();
    case Kind::list:
    case Kind::dict:
      return print_container(value);
    default:
      throw InputError("cannot print {}", value.describe());
  }
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string out;
  write_json(value, style, 0, out);
  return out;
}

}  // namespace prefopt::jinja
