#include "data/text/jinja/filters.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>

#include "base/text/unicode.h"
#include "base/work_budget.h"
#include "data/text/jinja/methods.h"
#include "data/text/jinja/operators.h"
#include "data/text/jinja/printing.h"

namespace prefopt::jinja {
namespace {

using Kind = Value::Kind;
using Filter = std::function<Value(const Value&, const Arguments&)>;

/// Charges the WorkBudget for one item of a filter that may read its arguments again for each item.
void spend_on_item(const Arguments& arguments) {
  size_t bytes = WorkBudget::kBytesPerStep;
  for (const Value& value : arguments.positional) bytes += sizeof(Value) + value.weight();
  for (const auto& named : arguments.named) bytes += sizeof(Value) + named.second.weight();
  WorkBudget::spend_bytes(bytes);
}

/// Looks up `item.a.b` for the path "a.b". With no path, returns the item itself.
Value attribute_of(Value item, const Value& path) {
  if (path.is(Kind::undefined) || path.is(Kind::none)) return item;
  WorkBudget::spend_bytes(WorkBudget::kBytesPerStep + path.weight());
  if (!path.is(Kind::string)) return item.at(path);
  for (const Value& name : call_method(path, "split", {{Value(".")}, {}}).items()) item = item.at(name);
  return item;
}

Value length(const Value& value, const Arguments& /*none*/) {
  if (value.is(Kind::string)) return Value(std::ssize(split_characters(value.string())));
  return Value(value.is(Kind::list) ? std::ssize(value.list()) : std::ssize(value.items()));
}

Value tojson(const Value& value, const Arguments& arguments) {
  JsonStyle style;
  style.ensure_ascii = arguments.get(0, "ensure_ascii").truthy();
  style.sort_keys = arguments.get(3, "sort_keys").truthy();
  if (const Value indent = arguments.get(1, "indent", Value::none()); !indent.is(Kind::none)) {
    style.indent = (indent.is(Kind::string) ? indent : apply_operator("*", Value(" "), indent)).string();
    style.item_separator = ",";
  }
  if (const Value separators = arguments.get(2, "separators"); separators.truthy()) {
    style.item_separator = separators.at(Value(int64_t{0})).string();
    style.key_separator = separators.at(Value(int64_t{1})).string();
  }
  return Value(to_json(value, style));
}

Value join(const Value& value, const Arguments& arguments) {
  List parts;
  for (const Value& item : value.items())
    parts.emplace_back(to_text(attribute_of(item, arguments.get(1, "attribute"))));
  return call_method(Value(to_text(arguments.get(0, "d"))), "join", {{Value(std::move(parts))}, {}});
}

Value or_default(const Value& value, const Arguments& arguments) {
  const bool missing = value.is(Kind::undefined) || (arguments.get(1, "boolean").truthy() && !value.truthy());
  return missing ? arguments.get(0, "default_value", Value("")) : value;
}

/// Builds the filter `select`, `reject`, `selectattr` or `rejectattr`.
Filter selection(bool keep, bool by_attribute) {
  return [=](const Value& value, const Arguments& arguments) {
    const size_t test_at = by_attribute ? 1 : 0;
    const Value test = arguments.get(test_at);
    const Arguments rest = arguments.after(test_at + 1);
    List kept;
    for (const Value& item : value.truthy() ? value.items() : List()) {
      spend_on_item(arguments);
      const Value subject = by_attribute ? attribute_of(item, arguments.get(0)) : item;
      const bool passes =
          test.is(Kind::undefined) ? subject.truthy() : apply_test(test.string(), subject, rest);
      if (passes == keep) kept.push_back(item);
    }
    return Value(std::move(kept));
  };
}

Value map(const Value& value, const Arguments& arguments) {
  List mapped;
  size_t bytes = 0;
  for (const Value& item : value.truthy() ? value.items() : List()) {
    spend_on_item(arguments);
    if (arguments.positional.empty()) {
      const Value found = attribute_of(item, arguments.get(0, "attribute"));
      mapped.push_back(found.is(Kind::undefined) ? arguments.get(0, "default") : found);
    } else {
      if (arguments.get(0).string() == "map") throw InputError("map of map is not supported");
      mapped.push_back(apply_filter(arguments.get(0).string(), item, arguments.after(1)));
    }
    check_size(bytes += mapped.back().weight());
  }
  return Value(std::move(mapped));
}

Value sorted(List items, const Value& attribute, bool reverse, bool case_sensitive) {
  Dict keyed;
  for (Value& item : items) {
    const Value key = attribute_of(item, attribute);
    keyed.emplace_back(key.is(Kind::string) && !case_sensitive ? call_method(key, "lower") : key,
                       std::move(item));
  }
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return reverse ? less_than(b.first, a.first) : less_than(a.first, b.first);
  });
  std::ranges::transform(keyed, items.begin(), [](const auto& entry) { return entry.second; });
  return Value(std::move(items));
}

Value sort(const Value& value, const Arguments& arguments) {
  return sorted(value.items(), arguments.get(2, "attribute"), arguments.get(0, "reverse").truthy(),
                arguments.get(1, "case_sensitive").truthy());
}

Value dictsort(const Value& value, const Arguments& arguments) {
  const Value by(int64_t{arguments.get(1, "by") == Value("value") ? 1 : 0});
  return sorted(call_method(value, "items").list(), by, arguments.get(2, "reverse").truthy(),
                arguments.get(0, "case_sensitive").truthy());
}

/// A value as Python's float() reads it; nothing if it is no number.
std::optional<double> as_number(const Value& value) {
  if (value.is_number()) return value.real();
  const std::string text(trim(to_text(value)));
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

Value to_integer(const Value& value, const Arguments& arguments) {
  if (value.is_integral()) return Value(value.integer());
  const std::optional<double> number = as_number(value);
  return number && std::abs(*number) < 0x1p62 ? Value(static_cast<int64_t>(*number))
                                              : arguments.get(0, "default", Value(int64_t{0}));
}

Value to_real(const Value& value, const Arguments& arguments) {
  const std::optional<double> number = as_number(value);
  return number ? Value(*number) : arguments.get(0, "default", Value(0.0));
}

Filter as_method(const char* method) {
  return [=](const Value& value, const Arguments& arguments) {
    return call_method(Value(to_text(value)), method, arguments);
  };
}

Filter pick_item(int64_t index) {
  return [=](const Value& value, const Arguments&) { return Value(value.items()).at(Value(index)); };
}

const std::map<std::string_view, Filter>& filters() {
  static const std::map<std::string_view, Filter> table{
      {"trim", as_method("strip")},
      {"lower", as_method("lower")},
      {"upper", as_method("upper")},
      {"capitalize", as_method("capitalize")},
      {"replace", as_method("replace")},
      {"length", length},
      {"count", length},
      {"tojson", tojson},
      {"join", join},
      {"default", or_default},
      {"d", or_default},
      {"select", selection(true, false)},
      {"reject", selection(false, false)},
      {"selectattr", selection(true, true)},
      {"rejectattr", selection(false, true)},
      {"map", map},
      {"sort", sort},
      {"dictsort", dictsort},
      {"int", to_integer},
      {"float", to_real},
      {"first", pick_item(0)},
      {"last", pick_item(-1)},
      {"string", [](const Value& value, const Arguments&) { return Value(to_text(value)); }},
      {"safe", [](const Value& value, const Arguments&) { return Value(to_text(value)); }},
      {"list", [](const Value& value, const Arguments&) { return Value(value.items()); }},
      {"reverse",
       [](const Value& value, const Arguments&) {
         return slice(value, Value::none(), Value::none(), Value(int64_t{-1}));
       }},
      {"items",
       [](const Value& value, const Arguments&) {
         return value.is(Kind::undefined) ? Value(List()) : call_method(value, "items");
       }},
  };
  return table;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  const auto found = filters().find(name);
  if (found == filters().end()) throw InputError("the filter \"{}\" is not supported", name);
  return found->second(value, arguments);
}

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  static const std::map<std::string_view, Kind> kinds{
      {"undefined", Kind::undefined}, {"none", Kind::none},     {"boolean", Kind::boolean},
      {"integer", Kind::integer},     {"float", Kind::real},    {"string", Kind::string},
      {"mapping", Kind::dict},        {"callable", Kind::macro}};
  static const std::map<std::string_view, std::string_view> comparisons{
      {"equalto", "=="}, {"eq", "=="}, {"==", "=="}, {"ne", "!="}, {"!=", "!="}, {"lt", "<"},  {"<", "<"},
      {"gt", ">"},       {">", ">"},   {"le", "<="}, {"<=", "<="}, {"ge", ">="}, {">=", ">="}, {"in", "in"}};
  if (const auto kind = kinds.find(name); kind != kinds.end()) return value.is(kind->second);
  if (const auto symbol = comparisons.find(name); symbol != comparisons.end()) {
    return apply_operator(symbol->second, value, arguments.get(0)).truthy();
  }
  if (name == "defined") return !value.is(Kind::undefined);
  if (name == "number") return value.is_number();
  if (name == "true" || name == "false") return value.is(Kind::boolean) && value.truthy() == (name == "true");
  if (name == "odd" || name == "even") return (value.integer() % 2 == 0) == (name == "even");
  if (name == "divisibleby") return !apply_operator("%", value, arguments.get(0)).truthy();
  if (name == "sameas") return value.kind() == arguments.get(0).kind() && value == arguments.get(0);
  if (name == "iterable" || name == "sequence") {
    return value.is(Kind::string) || value.is(Kind::list) || value.is(Kind::dict) ||
           value.is(Kind::undefined);
  }
  throw InputError("the test \"{}\" is not supported", name);
}

}  // namespace prefopt::jinja
