#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace prefopt {

/// A pickle's objects as inert data. They refer to each other by index, so cycles and depth are harmless.
struct Pickle {
  enum class Kind : uint8_t {
    other,       ///< None, a boolean or a float
    integer,     ///< `number`
    string,      ///< `text`
    sequence,    ///< `items`
    dict,        ///< `items` are keys and values in turn
    global,      ///< `text` is "module.name"
    call,        ///< `items` are the callable and its arguments' sequence
    persistent,  ///< `items` holds the id
  };
  struct Object {
    Kind kind = Kind::other;
    int64_t number = 0;
    std::string text{};
    std::vector<size_t> items{};
  };

  std::vector<Object> objects;
  size_t root = 0;
};

/// Runs the opcodes of protocols 2 to 5 that build plain data, and refuses the others. A call of
/// `collections.OrderedDict` gives a dict; no other call is made.
Pickle unpickle(std::string_view bytes);

}  // namespace prefopt
