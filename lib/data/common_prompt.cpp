#include "data/common_prompt.h"

#include <algorithm>

#include "base/unicode.h"

namespace prefopt {
namespace {

/// Equal whatever the order of their keys.
bool same_message(const Json& a, const Json& b) { return a == b || LargeJson(a) == LargeJson(b); }

}  // namespace

size_t common_prompt_bytes(std::string_view chosen, std::string_view rejected) {
  std::string_view common = chosen.substr(0, std::ranges::mismatch(chosen, rejected).in1 - chosen.begin());
  constexpr std::string_view kTurn = "\n\nAssistant:";
  if (const size_t turn = common.rfind(kTurn); turn != std::string_view::npos) return turn + kTurn.size();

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
