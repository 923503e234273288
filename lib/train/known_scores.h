#pragma once

#include <array>
#include <map>

#include "data/example.h"

namespace prefopt {

/// The reference's score of each distinct prompt and answer in one pass, so that none is scored twice. Scores
/// are not shared between privacy units.
class KnownScores {
 public:
  /// Remembers a scored example's texts. A text keeps its first score.
  void learn(const Example& example);
  /// Copies the examples, keeping only the answers that are neither known nor repeated earlier in `batch`.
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
