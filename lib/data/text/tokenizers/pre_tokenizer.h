#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/json/json.h"

namespace prefopt {

/// The `pre_tokenizer` of a `tokenizer.json`, which splits text into the words within which tokens merge.
class PreTokenizer {
 public:
  using Words = std::vector<std::string>;
  /// Splits `word` and appends the parts to `words`. `at_start` tells whether it begins the whole text.
  using Step = std::function<void(const std::string& word, bool at_start, Words& words)>;

  explicit PreTokenizer(const LargeJson& spec);
  Words operator()(std::string text, bool at_start) const;

  /// Whether words come out in GPT-2's byte alphabet.
  [[nodiscard]] bool is_byte_level() const { return is_byte_level_; }

 private:
  std::vector<Step> steps_;
  bool is_byte_level_ = false;
};

}  // namespace prefopt
