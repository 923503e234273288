#include "data/common_prompt.h"

#include <algorithm>

#include "base/unicode.h"
#include "data/messages.h"

namespace prefopt {

size_t common_prompt_bytes(std::string_view chosen, std::string_view rejected) {
  std::string_view common = chosen.substr(0, std::ranges::mismatch(chosen, rejected).in1 - chosen.begin());

  if (const size_t turn = common.rfind(kAssistantTurn); turn != std::string_view::npos)
    return turn + kAssistantTurn.size();

  while (!common.empty() && !last_character(common).valid) common.remove_suffix(1);
  // Chinese and Japanese have no spaces to go back to, and would lose the whole prompt.
  constexpr char32_t kFirstUnspacedScript = 0x2E80;
  while (!common.empty()) {
    const Character last = last_character(common);
    if (last.code >= kFirstUnspacedScript && !is_space(last.code)) break;
    common.remove_suffix(last.bytes);
    if (is_space(last.code)) break;
  }
  return common.size();
}

size_t common_prompt_messages(const Json& chosen, const Json& rejected) {
  size_t count = 0;
  while (count + 1 < std::min(chosen.size(), rejected.size()) && same_message(chosen[count], rejected[count]))
    ++count;
  return count;
}

}  // namespace prefopt
