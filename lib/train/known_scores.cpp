#include "train/known_scores.h"

#include <set>

#include "base/crypto/hash.h"

namespace prefopt {

std::vector<KnownScores::Key> KnownScores::keys_of(const Example& example) {
  const uint64_t prompt = fingerprint(std::as_bytes(example.prompt));
  std::vector<Key> keys;
  for (const Answer& answer : example.answers)
    keys.push_back({static_cast<uint64_t>(example.unit), prompt,
                    fingerprint(std::as_bytes(TokenSpan(answer))),
                    fingerprint(std::as_bytes(answer.weights))});
  return keys;
}

void KnownScores::learn(const Example& example) {
  for (size_t index = 0; const Key& key : keys_of(example))
    scores_.emplace(key, example.reference_logps.at(index++));
}

std::vector<Example> KnownScores::unknown_in(BatchView batch) const {
  std::set<Key> met;
  std::vector<Example> unknown;
  for (const Example* example : batch) {
    std::vector<Answer> answers;
    for (size_t index = 0; const Key& key : keys_of(*example)) {
      if (!scores_.contains(key) && met.insert(key).second) answers.push_back(example->answers[index]);
      ++index;
    }
    if (!answers.empty()) unknown.emplace_back(*example).answers = std::move(answers);
  }
  return unknown;
}

void KnownScores::fill(Example& example) const {
  example.reference_logps.clear();
  for (const Key& key : keys_of(example)) example.reference_logps.push_back(scores_.at(key));
}

}  // namespace prefopt
