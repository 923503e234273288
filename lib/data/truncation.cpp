#include "data/truncation.h"

#include <algorithm>

namespace prefopt {

Cuts truncate(Encoded& example, int64_t max_length, std::optional<int64_t> max_prompt_length,
              std::optional<Token> bos) {
  int64_t longest = 0;
  for (const Tokens& answer : example.answers) longest = std::max(longest, std::ssize(answer));
  const int64_t prompt_limit = max_prompt_length.value_or(std::max(max_length - longest, max_length / 2));

  Cuts cuts;
  Tokens& prompt = example.prompt;
  if (const int64_t excess = std::ssize(prompt) - prompt_limit; excess > 0) {
    const auto first = prompt.begin() + (prompt.front() == bos ? 1 : 0);
    prompt.erase(first, first + excess);
    cuts.prompt = true;
  }

  const int64_t room = max_length - std::ssize(prompt);
  cuts.answer = longest > room;
  for (Tokens& answer : example.answers) answer.resize(std::min(std::ssize(answer), room));
  return cuts;
}

}  // namespace prefopt
