#include "data/known_scores.h"

#include <set>

#include "base/hash.h"

namespace prefopt {

KnownScores::Key KnownScores::key_of(const Example& example, TokenSpan answer) {
  return {static_cast<uint64_t>(example.unit), fingerprint(std::as_bytes(example.prompt)),
          fingerprint(std::as_bytes(answer))};
}

void KnownScores::learn(const Example& example) {
  for (size_t index = 0; index < example.reference_logps.size(); ++index)
    scores_.emplace(key_of(example, example.answers[index]), example.reference_logps[index]);
}

std::vector<Example> KnownScores::unknown_in(BatchView round) const {
  std::set<Key> met;
  std::vector<Example> unknown;
  for (const Example* example : round) {
    std::vector<TokenSpan> answers;
    for (const TokenSpan answer : example->answers) {
      const Key key = key_of(*example, answer);
      if (!scores_.contains(key) && met.insert(key).second) answers.push_back(answer);
    }
    if (answers.empty()) continue;
    answers.resize(example->answers.size(), TokenSpan(answers.front()));
    unknown.emplace_back(*example).answers = std::move(answers);
  }
  return unknown;
}

void KnownScores::fill(Example& example) const {
  example.reference_logps.clear();
  for (const TokenSpan answer : example.answers)
    example.reference_logps.push_back(scores_.at(key_of(example, answer)));
}

}  // namespace prefopt
