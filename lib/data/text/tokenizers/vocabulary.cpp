#include "data/text/tokenizers/vocabulary.h"

#include "base/work_budget.h"

namespace prefopt {

Tokens Vocabulary::encode(std::string_view text, std::string_view escape, EncodedParts& known) const {
  // Real tokenizers take about ten steps for a byte.
  const WorkBudget budget("tokenizer.json", 50'000'000 + 200 * std::ssize(text));
  Tokens tokens;
  for (const auto& [part, id] : separators_.split(text, escape)) {
    if (id) {
      tokens.push_back(*id);
      continue;
    }
    const bool at_start = part.data() == text.data();
    EncodedParts::key_type key(at_start, part);
    auto found = known.find(key);
    if (found == known.end())
      found = known.emplace(std::move(key), encode_part(part, at_start, escape)).first;
    tokens.insert(tokens.end(), found->second.begin(), found->second.end());
  }
  return tokens;
}

}  // namespace prefopt
