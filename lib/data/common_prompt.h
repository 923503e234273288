#pragma once

#include <cstddef>
#include <string_view>

#include "base/json.h"

namespace prefopt {

// How a transcript, such as hh-rlhf's, marks its turns.
inline constexpr std::string_view kAssistantTurn = "\n\nAssistant:";
inline constexpr std::string_view kHumanTurn = "\n\nHuman:";

/// The length of the prompt that two whole texts start with. In a transcript it ends after the last common
/// "\n\nAssistant:"; in other text, before the last common white space, so that no word is cut.
size_t common_prompt_bytes(std::string_view chosen, std::string_view rejected);

/// The number of leading messages that two conversations share, leaving each at least its last one.
size_t common_prompt_messages(const Json& chosen, const Json& rejected);

}  // namespace prefopt
