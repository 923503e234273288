#pragma once

#include <array>
#include <map>

#include "data/example.h"

namespace prefopt {

/// The reference's score of each distinct prompt and answer that one pass has met, so that it scores none
/// twice. Two privacy units share nothing.
class KnownScores {
 public:
  /// Remembers a scored example's texts. The first score of a text stands.
  void learn(const Example& example);
  /// Copies of the examples, each with only its answers that are neither known nor earlier in `batch`.
  [[nodiscard]] std::vector<Example> unknown_in(BatchView batch) const;
  /// Sets an example's `reference_logps`, all of which must be known.
  void fill(Example& example) const;

 private:
  using Key = std::array<uint64_t, 4>;

  /// A key for each of an example's answers.
  static std::vector<Key> keys_of(const Example& example);

  std::map<Key, double> scores_;
};

}  // namespace prefopt
