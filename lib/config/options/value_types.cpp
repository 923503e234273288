#include "config/options/value_types.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/text/unicode.h"

namespace prefopt {
namespace {

std::string lower_scalar(const YAML::Node& node) {
  return node.IsScalar() ? to_lower(trim(node.Scalar())) : "";
}

template <class T>
std::optional<T> read_numeral(const YAML::Node& node) {
  std::string digits = replace_all(lower_scalar(node), "_", "");
  if (digits.starts_with('+')) digits.erase(0, 1);
  T value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size() || !std::isfinite(value))
    return std::nullopt;
  return value;
}

/// Writes a number with a decimal point, without which YAML 1.1 readers take 1e-06 for text.
std::string write_number(double value) {
  std::string digits = fmt::format("{}", value);
  if (digits.find('.') == std::string::npos) digits.insert(std::min(digits.find('e'), digits.size()), ".0");
  return digits;
}

std::optional<std::string> read_text_value(const YAML::Node& node) {
  if (!node.IsScalar() || node.Scalar().empty()) return std::nullopt;
  if (node.Scalar().find('\0') != std::string::npos || !is_utf8(node.Scalar())) return std::nullopt;
  return node.Scalar();
}

std::string write_text(const std::string& value) {
  YAML::Emitter emitter;
  emitter << YAML::DoubleQuoted << value;
  return emitter.c_str();
}

std::optional<std::vector<std::string>> read_text_list(const YAML::Node& node) {
  if (!node.IsSequence()) return std::nullopt;
  std::vector<std::string> items;
  for (const YAML::Node& item : node) {
    const auto value = read_text_value(item);
    if (!value) return std::nullopt;
    items.push_back(*value);
  }
  return items;
}

std::string write_text_list(std::vector<std::string> items) {
  std::ranges::transform(items, items.begin(), write_text);
  return fmt::format("[{}]", fmt::join(items, ", "));
}

}  // namespace

Json any_of(const std::vector<Json>& schemas) { return {{"anyOf", schemas}}; }

bool is_unset(const YAML::Node& node, const std::string& word) {
  // Python prints null as None, and configs are often generated there. Quoted, it stays text.
  const bool none = node.IsScalar() && node.Tag() != "!" && node.Scalar() == "None";
  return node.IsNull() || none || (word == "auto" && lower_scalar(node) == word);
}

ValueType<bool> boolean() {
  return {"true or false",
          {{"type", "boolean"}},
          [](const YAML::Node& node) -> std::optional<bool> {
            const std::string word = lower_scalar(node);
            if (word == "true" || word == "yes" || word == "on") return true;
            if (word == "false" || word == "no" || word == "off") return false;
            return std::nullopt;
          },
          [](bool value) { return value ? "true" : "false"; }};
}

ValueType<int64_t> integer(int64_t low, int64_t high) {
  return {fmt::format("a whole number from {} to {}", low, high),
          {{"type", "integer"}, {"minimum", low}, {"maximum", high}},
          [=](const YAML::Node& node) -> std::optional<int64_t> {
            auto value = read_numeral<int64_t>(node);
            if (const auto real = read_numeral<double>(node); !value && real) {  // 1e3, 8.0
              if (*real == std::floor(*real) && std::abs(*real) < 1e15) value = static_cast<int64_t>(*real);
            }
            return value && *value >= low && *value <= high ? value : std::nullopt;
          },
          [](int64_t value) { return std::to_string(value); }};
}

ValueType<double> number(Range range) {
  std::string description = fmt::format("a number {} {}", range.open_low ? ">" : ">=", range.low);
  if (std::isfinite(range.high))
    description += fmt::format(" and {} {}", range.open_high ? "<" : "<=", range.high);
  Json schema{{"type", "number"}, {range.open_low ? "exclusiveMinimum" : "minimum", range.low}};
  if (std::isfinite(range.high)) schema[range.open_high ? "exclusiveMaximum" : "maximum"] = range.high;
  return {description, schema,
          [=](const YAML::Node& node) -> std::optional<double> {
            const auto value = read_numeral<double>(node);
            if (!value || *value < range.low || *value > range.high) return std::nullopt;
            if ((range.open_low && *value == range.low) || (range.open_high && *value == range.high)) {
              return std::nullopt;
            }
            return *value + 0.0;  // -0 is 0
          },
          write_number};
}

ValueType<double> share() {
  return {"true, false, a fraction from 0 to 1", any_of({boolean().schema, number({.high = 1}).schema}),
          [](const YAML::Node& node) -> std::optional<double> {
            if (const auto all = boolean().read(node)) return *all ? 1.0 : 0.0;
            return number({.high = 1}).read(node);
          },
          [](double value) {
            return value == 0 || value == 1 ? boolean().write(value == 1) : write_number(value);
          }};
}

ValueType<int64_t> byte_count() {
  constexpr int64_t kMega = 1'000'000;
  return {"a size of at least 1MB, such as 6GB or 500MB",
          any_of({{{"type", "string"}, {"pattern", "^[0-9._]+ ?([kKmMgGtT][iI]?)?[bB]?$"}},
                  {{"type", "number"}, {"minimum", kMega}}}),
          [](const YAML::Node& node) -> std::optional<int64_t> {
            std::string digits = lower_scalar(node);
            const auto strip = [&](char ending) {
              const bool ends = digits.ends_with(ending);
              if (ends) digits.pop_back();
              return ends;
            };
            strip('b');
            const bool is_binary = strip('i');
            const size_t prefix =
                digits.empty() ? std::string::npos : std::string_view("kmgt").find(digits.back());
            if (prefix != std::string::npos) digits.pop_back();
            const auto count = read_numeral<double>(YAML::Node(digits));
            if (!count || (is_binary && prefix == std::string::npos)) return std::nullopt;
            const double bytes =
                *count * std::pow(is_binary ? 1024 : 1000, prefix == std::string::npos ? 0 : prefix + 1);
            return bytes >= kMega && bytes <= 1e18 ? std::optional<int64_t>(std::llround(bytes))
                                                   : std::nullopt;
          },
          [](int64_t bytes) {
            if (bytes % (1000 * kMega) == 0) return fmt::format("{}GB", bytes / (1000 * kMega));
            return bytes % kMega == 0 ? fmt::format("{}MB", bytes / kMega) : std::to_string(bytes);
          }};
}

ValueType<std::string> text(std::string description) {
  return {std::move(description), {{"type", "string"}, {"minLength", 1}}, read_text_value, write_text, true};
}

ValueType<std::string> server_url(const char* key_variable) {
  ValueType<std::string> type = text("a URL");
  type.read = [key_variable, read = type.read](const YAML::Node& node) {
    const auto url = read(node);
    // The URL is not quoted, since it may hold a key.
    if (url && !url->starts_with("http://") && !url->starts_with("https://"))
      throw InputError("the URL must start with http:// or https://");
    if (url && url->find_first_of("@?#") != std::string::npos)
      throw InputError("the URL is stored and shown, so it may have no password or query; put the key in {}",
                       key_variable);
    return url;
  };
  return type;
}

ValueType<std::string> one_of(const std::vector<std::string>& words) {
  return {fmt::format("one of {}", fmt::join(words, ", ")),
          {{"enum", words}},
          [=](const YAML::Node& node) -> std::optional<std::string> {
            const auto found = std::ranges::find(words, is_unset(node, "auto") ? "auto" : lower_scalar(node));
            return found == words.end() ? std::nullopt : std::optional(*found);
          },
          [](const std::string& value) { return value; }};
}

ValueType<std::vector<std::string>> text_list() {
  return {"a list", {{"type", "array"}, {"items", text("").schema}}, read_text_list, write_text_list};
}

ValueType<std::vector<std::string>> texts() {
  using Texts = std::vector<std::string>;
  return {"a text or a list of them", any_of({text("").schema, text_list().schema, {{"type", "null"}}}),
          [](const YAML::Node& node) -> std::optional<Texts> {
            if (is_unset(node, "null")) return Texts();
            if (const auto one = read_text_value(node)) return Texts{*one};
            return read_text_list(node);
          },
          write_text_list, true};
}

ValueType<std::vector<std::string>> names() {
  ValueType<std::vector<std::string>> type = texts();
  type.description = "a list of names";
  type.is_text = false;
  return type;
}

ValueType<std::vector<std::string>> names_or(const std::string& all) {
  using Names = std::vector<std::string>;
  return {"a list of names, or " + all, any_of({text("").schema, text_list().schema}),
          [=](const YAML::Node& node) -> std::optional<Names> {
            const std::optional<Names> names = texts().read(node);
            if (!names || names->empty()) return std::nullopt;
            return *names == Names{all} ? Names() : *names;
          },
          [=](const Names& names) { return names.empty() ? all : write_text_list(names); }};
}

}  // namespace prefopt
