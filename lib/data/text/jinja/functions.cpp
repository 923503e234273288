#include "data/text/jinja/functions.h"

#include <array>

#include "data/text/jinja/printing.h"

namespace prefopt::jinja {
namespace {

/// The longest `range()`, as in Jinja's sandbox.
constexpr size_t kMaxRange = 100'000;

Value range(const Arguments& arguments) {
  const bool from_zero = arguments.positional.size() < 2;
  const int64_t stop = arguments.get(from_zero ? 0 : 1).integer();
  const int64_t step = arguments.get(2, "", Value(int64_t{1})).integer();
  if (step == 0) throw InputError("the step of a range cannot be zero");
  List numbers;
  for (int64_t at = from_zero ? 0 : arguments.get(0).integer(); step > 0 ? at < stop : at > stop;) {
    if (numbers.size() == kMaxRange) throw LimitExceeded("a range is longer than the limit of {}", kMaxRange);
    numbers.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value(std::move(numbers));
}

Value format_time(const std::string& format, std::time_t now) {
  std::tm local{};
  ::localtime_r(&now, &local);
  std::array<char, 1024> text{};
  return Value(std::string(text.data(), std::strftime(text.data(), text.size(), format.c_str(), &local)));
}

}  // namespace

bool is_function(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "raise_exception" ||
         name == "strftime_now";
}

Value call_function(std::string_view name, const Arguments& arguments, std::time_t now) {
  if (!is_function(name)) throw InputError("the function \"{}\" is not supported", name);
  if (name == "range") return range(arguments);
  if (name == "strftime_now") return format_time(arguments.get(0, "format").string(), now);
  if (name == "raise_exception")
    throw InputError("the template refuses this row: {:.500}", to_text(arguments.get(0, "message")));
  Dict entries = arguments.positional.empty() ? Dict() : arguments.get(0).dict();
  for (const auto& [key, value] : arguments.named) set_entry(entries, Value(key), value);
  if (name == "dict") return Value(std::move(entries));
  Value space = Value::name_space();
  for (const auto& [key, value] : entries) space.attributes()[key.string()] = value.storable();
  return space;
}

}  // namespace prefopt::jinja
