#pragma once

#include <string_view>

#include "base/json.h"

namespace prefopt {

/// The members of an object, which may repeat a key.
using JsonMembers = std::vector<std::pair<std::string, Json>>;

/// Builds an object in linear time, where inserting the members one by one takes quadratic time. A repeated
/// key keeps its first position and its last value.
Json make_object(JsonMembers members);

/// Parses like Json::parse(), but in linear time.
Json parse_in_order(std::string_view text);

}  // namespace prefopt
