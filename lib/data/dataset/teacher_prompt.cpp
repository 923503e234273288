#include "data/dataset/teacher_prompt.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.h"
#include "data/dataset/prompts.h"
#include "data/rows/messages.h"

namespace prefopt {

TeacherPrompt::TeacherPrompt(const std::string& system, const Encoder& encoder, const Encoding& encoding) {
  std::vector<std::pair<Tokens, Tokens>> probes;
  for (const char* text : {"What is it?", "2 + 2", "\"Hello\""}) {
    std::array rows{make_prompt(text, PromptForm::chat), make_prompt(text, PromptForm::chat, system)};
    for (Row& row : rows) {
      // The last probe has two turns, since some templates put the system prompt into the user's last one.
      if (probes.size() < 2) continue;
      row.prompt.push_back(make_message("assistant", "Hello."));
      row.prompt.push_back(make_message("user", "Go on."));
    }
    probes.emplace_back(encoder.encode_prompt(rows[0], encoding), encoder.encode_prompt(rows[1], encoding));
  }
  const auto& [plain, taught] = probes[0];
  const auto ends = std::ranges::mismatch(std::views::reverse(plain), std::views::reverse(taught));
  replaced_ = plain.rend() - ends.in1;
  start_.assign(taught.begin(), ends.in2.base());
  // The last token before the user's text may merge with that text.
  const size_t common = std::ranges::mismatch(plain, probes[1].first).in1 - plain.begin();
  opening_ = plain;
  opening_.resize(std::max(replaced_, std::max<size_t>(common, 1) - 1));
  for (const auto& [own, expected] : probes) {
    if (applies_to(own) && apply(own) == expected) continue;
    throw InputError(
        "this chat template does not put a system prompt before all else in the same tokens each time; name "
        "one "
        "that does in model.chat_template");
  }
}

bool TeacherPrompt::applies_to(TokenSpan prompt) const {
  return std::ranges::mismatch(opening_, prompt).in1 == opening_.end();
}

Tokens TeacherPrompt::apply(TokenSpan prompt) const {
  Tokens changed = start_;
  changed.insert(changed.end(), prompt.begin() + static_cast<ptrdiff_t>(replaced_), prompt.end());
  return changed;
}

}  // namespace prefopt
