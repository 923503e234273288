#pragma once

#include <array>
#include <map>

#include "data/example.h"

namespace prefopt {

/// The reference's score of each distinct prompt and answer that one pass has met, so that it scores none
/// twice. Two privacy units share nothing.
class KnownScores {
 public:
  /// Those of a scored example. The first of a text stands.
  void learn(const Example& example);

  /// Copies of the examples that have a text which is neither known nor earlier in `round`. In them, such a
  /// text takes the place of any other answer, since a stream runs a repeated answer once.
  [[nodiscard]] std::vector<Example> unknown_in(BatchView round) const;

  /// Sets its `reference_logps`, all of which must be known.
  void fill(Example& example) const;

 private:
  using Key = std::array<uint64_t, 3>;

  static Key key_of(const Example& example, TokenSpan answer);

  std::map<Key, double> scores_;
};

}  // namespace prefopt
