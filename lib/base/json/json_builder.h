#pragma once

#include <string_view>

#include "base/json/json.h"

namespace prefopt {

/// The members of an object, which may repeat a key.
using JsonMembers = std::vector<std::pair<std::string, Json>>;

/// Builds an object in linear time, where inserting the members one by one takes quadratic time. A repeated
/// key keeps its first position and its last value.
Json make_object(JsonMembers members);

struct JsonRules {
  int most_keys;  ///< the most keys in one object
  bool is_row;    ///< whether the top-level numbers become strings, as they are spelled
};

/// Parses standard JSON in linear time, within the limits of json.h.
template <class Document>
Document build_json(std::string_view text, JsonRules rules);

}  // namespace prefopt
