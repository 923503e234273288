#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "base/json/json.h"
#include "config/choices.h"

// A record is a struct that is stored as a JSON object. It lists its fields and keys in `for_each_field`.
// Empty optionals and null Json values are not written. An absent key leaves its field at the default.
namespace prefopt {

/// An optional field that is written as null when it is empty.
template <class T>
struct OrNull : std::optional<T> {
  static constexpr bool kWritesNull = true;
  using std::optional<T>::optional;
};

template <class T>
concept StoredRecord = requires(T& record) { T::for_each_field(record, nullptr); };

template <class T>
Json to_stored(const T& value) {
  if constexpr (StoredRecord<T>) {
    Json object = Json::object();
    T::for_each_field(value, [&]<class Field>(const char* key, const Field& field) {
      Json stored = to_stored(field);
      if (!stored.is_null() || requires { Field::kWritesNull; }) object[key] = std::move(stored);
    });
    return object;
  } else if constexpr (requires { value.has_value(); }) {
    return value ? to_stored(*value) : Json();
  } else if constexpr (Choice<T>) {
    return format_as(value);
  } else if constexpr (requires { requires StoredRecord<typename T::value_type>; }) {
    Json items = Json::array();
    for (const auto& item : value) items.push_back(to_stored(item));
    return items;
  } else {
    return value;
  }
}

template <class T>
void from_stored(const Json& stored, T& value) {
  if (stored.is_null()) return;
  if constexpr (StoredRecord<T>) {
    T::for_each_field(value, [&](const char* key, auto& field) { from_stored(member(stored, key), field); });
  } else if constexpr (requires { value.has_value(); }) {
    from_stored(stored, value.emplace());
  } else if constexpr (Choice<T>) {
    const std::optional<T> choice = parse_choice<T>(stored.get<std::string>());
    if (!choice) throw InputError("it has the unknown value {:.60}; upgrade prefopt", dump_json(stored));
    value = *choice;
  } else if constexpr (requires { requires StoredRecord<typename T::value_type>; }) {
    for (const Json& item : stored) from_stored(item, value.emplace_back());
  } else {
    value = stored.get<T>();
  }
}

template <StoredRecord T>
T read_record(const Json& stored) {
  T record;
  from_stored(stored, record);
  return record;
}

}  // namespace prefopt
