#pragma once

#include <string>

#include "base/json.h"

namespace prefopt {

Json make_message(const std::string& role, const Json& content);

/// A message or a list of them, as a list of `{role, content}` with text for content. Other keys are kept.
Json parse_messages(const Json& value);

/// Equal whatever the order of their keys.
inline bool same_message(const Json& a, const Json& b) { return a == b || LargeJson(a) == LargeJson(b); }

inline bool has_role(const Json& message, const char* role) { return message.at("role") == role; }

}  // namespace prefopt
