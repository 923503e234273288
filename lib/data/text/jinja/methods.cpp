#include "data/text/jinja/methods.h"

#include <algorithm>
#include <functional>

#include "base/text/unicode.h"
#include "base/work_budget.h"

namespace prefopt::jinja {
namespace {

using Kind = Value::Kind;

/// Whether Python counts `code` as white space, which includes the four separator controls.
bool is_python_space(char32_t code) { return is_space(code) || (code >= 0x1C && code <= 0x1F); }

std::string_view strip(std::string_view text, const Value& characters, bool left, bool right) {
  const auto goes = [&](std::string_view character) {
    if (characters.is(Kind::string)) WorkBudget::spend_bytes(characters.weight());
    return characters.is(Kind::none) ? is_python_space(first_character(character).code)
                                     : characters.string().find(character) != std::string::npos;
  };
  while (left && !text.empty() && goes(text.substr(0, first_character(text).bytes))) {
    text.remove_prefix(first_character(text).bytes);
  }
  while (right && !text.empty() && goes(text.substr(text.size() - last_character(text).bytes))) {
    text.remove_suffix(last_character(text).bytes);
  }
  return text;
}

List split_at_spaces(std::string_view text, int64_t most) {
  List parts;
  while (!(text = strip(text, Value::none(), true, false)).empty()) {
    size_t end = std::ssize(parts) == most ? text.size() : 0;
    while (end < text.size() && !is_python_space(first_character(text.substr(end)).code)) {
      end += first_character(text.substr(end)).bytes;
    }
    parts.emplace_back(text.substr(0, end));
    check_size(parts.size() * sizeof(Value));
    text.remove_prefix(end);
  }
  return parts;
}

/// Splits `text` at the first `most` separators, or at all of them if `most` is negative.
List split_at(std::string_view text, const std::string& separator, int64_t most) {
  if (separator.empty()) throw InputError("an empty separator is not supported");
  List parts;
  for (size_t at = 0;
       std::ssize(parts) != most && (at = find_text(text, separator)) != std::string_view::npos;) {
    parts.emplace_back(text.substr(0, at));
    check_size(parts.size() * sizeof(Value));
    text.remove_prefix(at + separator.size());
  }
  parts.emplace_back(text);
  return parts;
}

Value join_strings(const List& parts, const std::string& separator) {
  std::string text;
  for (bool first = true; const Value& part : parts) {
    if (!std::exchange(first, false)) text += separator;
    check_size(text.append(part.string()).size());
  }
  return Value(std::move(text));
}

Value split(const std::string& text, const Arguments& arguments) {
  const Value separator = arguments.get(0, "sep", Value::none());
  const int64_t most = arguments.get(1, "maxsplit", Value(int64_t{-1})).integer();
  return Value(separator.is(Kind::none) ? split_at_spaces(text, most)
                                        : split_at(text, separator.string(), most));
}

Value has_affix(const Arguments& arguments, const std::function<bool(const std::string&)>& has) {
  if (arguments.positional.size() != 1) throw InputError("startswith and endswith take one argument here");
  const Value affix = arguments.get(0);
  if (!affix.is(Kind::list)) return Value(has(affix.string()));
  return Value(std::ranges::any_of(affix.list(), [&](const Value& one) { return has(one.string()); }));
}

/// Upper-cases the first letter of `text`, or of each run of letters, and lower-cases the rest.
std::string capitalize(const std::string& text, bool each_word) {
  std::string cased;
  bool starts = true;
  for (const std::string_view character : split_characters(text)) {
    cased += starts ? to_upper(character) : to_lower(character);
    starts = each_word && to_upper(character) == to_lower(character);
  }
  return cased;
}

Value string_method(const std::string& text, std::string_view name, const Arguments& arguments) {
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return Value(strip(text, arguments.get(0, "chars", Value::none()), name != "rstrip", name != "lstrip"));
  }
  if (name == "startswith")
    return has_affix(arguments, [&](const std::string& affix) { return text.starts_with(affix); });
  if (name == "endswith")
    return has_affix(arguments, [&](const std::string& affix) { return text.ends_with(affix); });
  if (name == "split") return split(text, arguments);
  if (name == "join") return join_strings(arguments.get(0).items(), text);
  if (name == "replace") {
    const int64_t most = arguments.get(2, "count", Value(int64_t{-1})).integer();
    return join_strings(split_at(text, arguments.get(0, "old").string(), most),
                        arguments.get(1, "new").string());
  }
  if (name == "lower") return Value(to_lower(text));
  if (name == "upper") return Value(to_upper(text));
  if (name == "capitalize" || name == "title") return Value(capitalize(text, name == "title"));
  throw InputError("the string method \"{}\" is not supported", name);
}

Value mapping_method(const Value& mapping, std::string_view name, const Arguments& arguments) {
  if (name == "get") {
    const Value found = mapping.at(arguments.get(0));
    return found.is(Kind::undefined) ? arguments.get(1, "", Value::none()) : found;
  }
  if (name == "keys") return Value(mapping.items());
  if (name != "items" && name != "values")
    throw InputError("the mapping method \"{}\" is not supported", name);
  List items;
  for (const auto& [key, value] : mapping.dict())
    items.push_back(name == "items" ? Value(List{key, value}, true) : value);
  return Value(std::move(items));
}

}  // namespace

Value call_method(const Value& object, std::string_view name, const Arguments& arguments) {
  if (object.is(Kind::string)) return string_method(object.string(), name, arguments);
  if (object.is(Kind::dict)) return mapping_method(object, name, arguments);
  throw InputError("the method \"{}\" of {} is not supported", name, object.describe());
}

}  // namespace prefopt::jinja
