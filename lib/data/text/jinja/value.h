#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json/json.h"

namespace prefopt::jinja {

// A template is untrusted code. It reaches only its variables, and these limits bound what it can spend.
inline constexpr size_t kMaxValueBytes = size_t{64} << 20;  ///< the largest value or output
inline constexpr int kMaxNesting = 100;                     ///< the deepest value, syntax or call
inline constexpr int64_t kMaxSteps = 10'000'000;

struct Statement;
class Value;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;
using Variables = std::map<std::string, Value, std::less<>>;

/// A Python value as Jinja sees it. Copies are cheap, and only a namespace can be changed.
class Value {
 public:
  enum class Kind : uint8_t {
    undefined,
    none,
    boolean,
    integer,
    real,
    string,
    list,
    dict,
    name_space,
    macro
  };

  Value() = default;
  explicit Value(bool value) : data_(value) {}
  explicit Value(int64_t value) : data_(value) {}
  explicit Value(double value) : data_(value) {}
  explicit Value(std::string value);
  explicit Value(std::string_view value) : Value(std::string(value)) {}
  explicit Value(const char* value) : Value(std::string(value)) {}
  explicit Value(List items, bool is_tuple = false);
  explicit Value(Dict entries);
  explicit Value(const Statement* macro) : data_(macro) {}
  static Value none();
  /// An undefined value. `name` is what was looked up, for the error if the value is then used.
  static Value undefined(std::string_view name);
  static Value name_space();
  static Value from_json(const Json& json);

  [[nodiscard]] Kind kind() const { return static_cast<Kind>(data_.index()); }
  [[nodiscard]] bool is(Kind wanted) const { return kind() == wanted; }
  [[nodiscard]] bool is_integral() const { return is(Kind::integer) || is(Kind::boolean); }
  [[nodiscard]] bool is_number() const { return is_integral() || is(Kind::real); }
  [[nodiscard]] bool is_tuple() const { return is_tuple_; }
  /// The value's kind, for error messages: "a string", or "the undefined name x".
  [[nodiscard]] std::string describe() const;
  /// The value's approximate size in bytes when written out.
  [[nodiscard]] size_t weight() const { return weight_; }

  // Each accessor throws an InputError for a value of another kind.
  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] double real() const;
  [[nodiscard]] const std::string& string() const;
  [[nodiscard]] const List& list() const;
  [[nodiscard]] const Dict& dict() const;
  [[nodiscard]] Variables& attributes() const;
  [[nodiscard]] const Statement& macro() const;

  [[nodiscard]] bool truthy() const;
  /// The items that a `for` visits: a list's items, a dict's keys or a string's characters.
  [[nodiscard]] List items() const;
  /// Evaluates `value[key]`. The result is undefined if there is no such item.
  [[nodiscard]] Value at(const Value& key) const;
  /// Returns this value for storing in another. Refuses a namespace, which could then form a cycle.
  [[nodiscard]] const Value& storable() const;

  bool operator==(const Value& other) const;

 private:
  struct Undefined {
    std::shared_ptr<const std::string> name;
  };
  using Data = std::variant<Undefined, std::nullptr_t, bool, int64_t, double,
                            std::shared_ptr<const std::string>, std::shared_ptr<const List>,
                            std::shared_ptr<const Dict>, std::shared_ptr<Variables>, const Statement*>;

  explicit Value(Data data) : data_(std::move(data)) {}
  void hold(const Value& child);
  template <class T>
  const T& get(std::string_view expected) const;

  Data data_;
  size_t weight_ = sizeof(int64_t);
  int depth_ = 0;
  bool is_tuple_ = false;
};

/// Throws an InputError if a value of this many bytes may not be built.
void check_size(size_t bytes);

/// Sets `entries[key] = value`. An existing key keeps its position.
void set_entry(Dict& entries, const Value& key, const Value& value);

/// The arguments of a call, a filter or a test.
struct Arguments {
  List positional;
  std::vector<std::pair<std::string, Value>> named;

  /// The argument at `index` or called `name`; `fallback` if there is none.
  [[nodiscard]] Value get(size_t index, std::string_view name = "", const Value& fallback = {}) const;
  /// A copy of the arguments without the first `count` positional ones.
  [[nodiscard]] Arguments after(size_t count) const;
};

}  // namespace prefopt::jinja
