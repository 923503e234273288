#include "data/text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/text/unicode.h"
#include "base/work_budget.h"
#include "data/text/jinja/printing.h"

namespace prefopt::jinja {
namespace {

using Kind = Value::Kind;

[[noreturn]] void cannot_apply(std::string_view symbol, const Value& left, const Value& right) {
  throw InputError("cannot apply {} to {} and {}", symbol, left.describe(), right.describe());
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::string)) return find_text(container.string(), item.string()) != std::string::npos;
  const List items = container.items();
  return std::ranges::find(items, item) != items.end();
}

Value repeat(const Value& value, int64_t times) {
  times = value.truthy() ? std::clamp<int64_t>(times, 0, kMaxValueBytes + 1) : 0;
  check_size(value.weight() * times);
  if (value.is(Kind::string)) {
    std::string text;
    while (times-- > 0) text += value.string();
    return Value(std::move(text));
  }
  List items;
  while (times-- > 0) items.insert(items.end(), value.list().begin(), value.list().end());
  return Value(std::move(items), value.is_tuple());
}

/// Applies an arithmetic operator. Python's integers are unbounded, so integers are computed in a type that
/// holds all of int64 exactly, and then checked for overflow.
Value arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  const auto widen = [](const Value& v) -> long double {
    return v.is_integral() ? static_cast<long double>(v.integer()) : v.real();
  };
  const long double a = widen(left);
  const long double b = widen(right);
  if (b == 0 && (symbol == "/" || symbol == "//" || symbol == "%")) throw InputError("division by zero");
  long double result = 0;
  if (symbol == "+") result = a + b;
  if (symbol == "-") result = a - b;
  if (symbol == "*") result = a * b;
  if (symbol == "/") return Value(left.real() / right.real());
  if (symbol == "//") result = std::floor(a / b);
  if (symbol == "%") result = a - b * std::floor(a / b);
  if (symbol == "**") result = std::pow(a, b);
  if (!left.is_integral() || !right.is_integral() || (symbol == "**" && b < 0))
    return Value(static_cast<double>(result));
  if (std::abs(result) >= 0x1p63L) throw InputError("an integer grew past 63 bits");
  return Value(static_cast<int64_t>(result));
}

Value combine(std::string_view symbol, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return arithmetic(symbol, left, right);
  const auto is_sequence = [](const Value& value) { return value.is(Kind::string) || value.is(Kind::list); };
  if (symbol == "*" && is_sequence(left) && right.is_integral()) return repeat(left, right.integer());
  if (symbol == "*" && is_sequence(right) && left.is_integral()) return repeat(right, left.integer());
  if (symbol != "+" || !is_sequence(left) || left.kind() != right.kind()) cannot_apply(symbol, left, right);
  if (left.is(Kind::string)) return Value(left.string() + right.string());
  List items = left.list();
  items.insert(items.end(), right.list().begin(), right.list().end());
  return Value(std::move(items), left.is_tuple());
}

/// Calls `take` with each index of a slice of `size` items.
template <class Take>
void for_slice(int64_t size, const Value& start, const Value& stop, const Value& step, Take take) {
  const int64_t stride = step.is(Kind::none) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) throw InputError("a slice's step cannot be zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto bound = [&](const Value& value, int64_t fallback) {
    if (value.is(Kind::none)) return fallback;
    return std::clamp(value.integer() < 0 ? value.integer() + size : value.integer(), low, high);
  };
  const int64_t end = bound(stop, stride > 0 ? high : low);
  for (int64_t at = bound(start, stride > 0 ? low : high); stride > 0 ? at < end : at > end; at += stride)
    take(at);
}

}  // namespace

bool less_than(const Value& left, const Value& right) {
  WorkBudget::spend_bytes(std::min(left.weight(), right.weight()));
  if (left.is_number() && right.is_number()) return left.real() < right.real();
  if (left.is(Kind::string) && right.is(Kind::string)) return left.string() < right.string();
  if (!left.is(Kind::list) || !right.is(Kind::list)) cannot_apply("<", left, right);
  const auto [a, b] = std::ranges::mismatch(left.list(), right.list());
  return b != right.list().end() && (a == left.list().end() || less_than(*a, *b));
}

Value apply_operator(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return Value(left == right);
  if (symbol == "!=") return Value(left != right);
  if (symbol == "<") return Value(less_than(left, right));
  if (symbol == ">") return Value(less_than(right, left));
  if (symbol == "<=") return Value(!less_than(right, left));
  if (symbol == ">=") return Value(!less_than(left, right));
  if (symbol == "in") return Value(contains(right, left));
  if (symbol == "not in") return Value(!contains(right, left));
  if (symbol == "~") return Value(to_text(left) + to_text(right));
  return combine(symbol, left, right);
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (value.is(Kind::string)) {
    const auto characters = split_characters(value.string());
    std::string text;
    for_slice(std::ssize(characters), start, stop, step, [&](int64_t at) { text += characters[at]; });
    return Value(std::move(text));
  }
  List items;
  for_slice(std::ssize(value.list()), start, stop, step,
            [&](int64_t at) { items.push_back(value.list()[at]); });
  return Value(std::move(items), value.is_tuple());
}

}  // namespace prefopt::jinja
