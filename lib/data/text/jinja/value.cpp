#include "data/text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/text/unicode.h"
#include "base/work_budget.h"

namespace prefopt::jinja {
namespace {

using Kind = Value::Kind;

template <class Items>
Value item_at(const Items& items, int64_t index) {
  if (index < 0) index += std::ssize(items);
  return index >= 0 && index < std::ssize(items) ? Value(items[index]) : Value();
}

}  // namespace

void check_size(size_t bytes) {
  if (bytes > kMaxValueBytes)
    throw LimitExceeded("a value grew past the limit of {} MiB", kMaxValueBytes >> 20);
}

Value::Value(std::string value) : weight_(value.size()) {
  check_size(weight_);
  data_ = std::make_shared<const std::string>(std::move(value));
}

Value::Value(List items, bool is_tuple) : is_tuple_(is_tuple) {
  for (const Value& item : items) hold(item);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict entries) {
  for (const auto& [key, value] : entries) {
    hold(key);
    hold(value);
  }
  data_ = std::make_shared<const Dict>(std::move(entries));
}

void Value::hold(const Value& child) {
  weight_ += sizeof(Value) + child.storable().weight_;
  depth_ = std::max(depth_, child.depth_ + 1);
  check_size(weight_);
  if (depth_ > kMaxNesting) throw LimitExceeded("a value is nested deeper than the limit of {}", kMaxNesting);
}

Value Value::none() { return Value(Data(nullptr)); }

Value Value::undefined(std::string_view name) {
  return Value(Data(Undefined{std::make_shared<const std::string>(excerpt(name))}));
}

Value Value::name_space() { return Value(Data(std::make_shared<Variables>())); }

Value Value::from_json(const Json& json) {
  if (json.is_string()) return Value(json.get<std::string>());
  if (json.is_boolean()) return Value(json.get<bool>());
  if (json.is_number_integer()) return Value(json.get<int64_t>());
  if (json.is_number()) return Value(json.get<double>());
  if (json.is_array()) {
    List items;
    for (const Json& item : json) items.push_back(from_json(item));
    return Value(std::move(items));
  }
  if (!json.is_object()) return none();
  Dict entries;
  for (const auto& [key, value] : json.items()) entries.emplace_back(Value(key), from_json(value));
  return Value(std::move(entries));
}

std::string Value::describe() const {
  if (const auto* missing = std::get_if<Undefined>(&data_); missing != nullptr && missing->name) {
    return fmt::format("the undefined \"{}\"", *missing->name);
  }
  constexpr std::array kNames{"an undefined value", "none",   "a boolean", "an integer",  "a float",
                              "a string",           "a list", "a mapping", "a namespace", "a macro"};
  return kNames.at(data_.index());
}

template <class T>
const T& Value::get(std::string_view expected) const {
  if (const T* value = std::get_if<T>(&data_)) return *value;
  throw InputError("expected {}, found {}", expected, describe());
}

int64_t Value::integer() const {
  return is(Kind::boolean) ? static_cast<int64_t>(std::get<bool>(data_)) : get<int64_t>("an integer");
}
double Value::real() const {
  return is_integral() ? static_cast<double>(integer()) : get<double>("a number");
}
const std::string& Value::string() const { return *get<std::shared_ptr<const std::string>>("a string"); }
const List& Value::list() const { return *get<std::shared_ptr<const List>>("a list"); }
const Dict& Value::dict() const { return *get<std::shared_ptr<const Dict>>("a mapping"); }
Variables& Value::attributes() const { return *get<std::shared_ptr<Variables>>("a namespace"); }
const Statement& Value::macro() const { return *get<const Statement*>("a macro"); }

const Value& Value::storable() const {
  if (is(Kind::name_space)) throw InputError("a namespace inside another value is not supported");
  return *this;
}

bool Value::truthy() const {
  if (is_number()) return real() != 0;
  if (is(Kind::string)) return !string().empty();
  if (is(Kind::list)) return !list().empty();
  if (is(Kind::dict)) return !dict().empty();
  return !is(Kind::undefined) && !is(Kind::none);
}

List Value::items() const {
  List visited;
  if (is(Kind::dict)) {
    for (const auto& entry : dict()) visited.push_back(entry.first);
  } else if (is(Kind::string)) {
    check_size(string().size() * sizeof(Value));
    for (const std::string_view character : split_characters(string())) visited.emplace_back(character);
  } else if (!is(Kind::undefined)) {
    visited = list();
  }
  WorkBudget::spend_bytes(visited.size() * sizeof(Value));
  return visited;
}

Value Value::at(const Value& key) const {
  if (is(Kind::undefined)) throw InputError("cannot look into {}", describe());
  if (is(Kind::dict)) {
    const auto found = std::ranges::find_if(dict(), [&](const auto& entry) { return entry.first == key; });
    if (found != dict().end()) return found->second;
  } else if (is(Kind::name_space) && key.is(Kind::string)) {
    if (const auto found = attributes().find(key.string()); found != attributes().end()) return found->second;
  } else if (is(Kind::list) && key.is_integral()) {
    return item_at(list(), key.integer());
  } else if (is(Kind::string) && key.is_integral()) {
    return item_at(split_characters(string()), key.integer());
  }
  return key.is(Kind::string) ? undefined(key.string()) : Value();
}

bool Value::operator==(const Value& other) const {
  // Every search compares values, so charging the budget here bounds them all.
  constexpr size_t kComparisonBytes = 16;
  WorkBudget::spend_bytes(kComparisonBytes + (is(Kind::string) && weight_ == other.weight_ ? weight_ : 0));
  if (is_integral() && other.is_integral()) return integer() == other.integer();
  if (is_number() && other.is_number()) return real() == other.real();
  if (kind() != other.kind()) return false;
  switch (kind()) {
    case Kind::string:
      return string() == other.string();
    case Kind::list:
      return is_tuple_ == other.is_tuple_ && list() == other.list();
    case Kind::dict:
      return dict().size() == other.dict().size() && std::ranges::all_of(dict(), [&](const auto& entry) {
               return other.at(entry.first) == entry.second;
             });
    case Kind::name_space:
      return &attributes() == &other.attributes();
    case Kind::macro:
      return &macro() == &other.macro();
    default:
      return true;
  }
}

void set_entry(Dict& entries, const Value& key, const Value& value) {
  const auto found = std::ranges::find_if(entries, [&](const auto& entry) { return entry.first == key; });
  if (found == entries.end()) {
    entries.emplace_back(key, value);
  } else {
    found->second = value;
  }
}

Value Arguments::get(size_t index, std::string_view name, const Value& fallback) const {
  if (index < positional.size()) return positional[index];
  const auto found = std::ranges::find(named, name, &std::pair<std::string, Value>::first);
  return found != named.end() ? found->second : fallback;
}

Arguments Arguments::after(size_t count) const {
  return {{positional.begin() + static_cast<ptrdiff_t>(std::min(count, positional.size())), positional.end()},
          named};
}

}  // namespace prefopt::jinja
