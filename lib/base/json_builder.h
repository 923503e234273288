#pragma once

#include <string_view>

#include "base/json.h"

namespace prefopt {

/// The members of an object, which may repeat a key.
using JsonMembers = std::vector<std::pair<std::string, Json>>;

/// The object in which a repeated key has its first place and its last value. Takes linear time, where
/// inserting the members one by one takes quadratic time.
Json make_object(JsonMembers members);

/// As Json::parse(), but in linear time.
Json parse_in_order(std::string_view text);

}  // namespace prefopt
