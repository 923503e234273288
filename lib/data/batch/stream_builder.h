#pragma once

#include "data/batch/collator.h"
#include "data/stream/token_trie.h"

namespace prefopt {

/// A micro-batch as it grows: the trie of its texts, and the predictions that they score. Two privacy units
/// share nothing, and a unit's consecutive examples have consecutive tokens.
class StreamBuilder {
 public:
  /// With `only_measures`, it keeps too little for build().
  explicit StreamBuilder(const Collator& collator, BatchView first = {}, bool only_measures = true)
      : collator_(collator), only_measures_(only_measures) {
    for (const Example* example : first) add(*example);
  }

  /// Returns how many of the example's tokens were there already.
  int64_t add(const Example& example);

  /// The tokens that are run. For log-probs, a text's last token is only a target, unless another text goes
  /// on.
  [[nodiscard]] int64_t tokens() const {
    return trie_.size() - (collator_.has_reward_head ? 0 : trie_.leaves());
  }
  [[nodiscard]] int64_t terms() const { return shape_.terms; }
  /// As Collator::cost() counts it for texts that are not padded.
  [[nodiscard]] int64_t cost() const;
  [[nodiscard]] std::vector<Sequence> sequences() const;
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] Stream build(uint64_t salt) &&;

 private:
  using Path = std::span<const TokenRange>;

  /// Scores the tokens of `answer`, whose numbers are `path`. `before` is the number of the token before
  /// them.
  void score(const Answer& answer, int64_t before, Path path, int64_t cell);
  /// Adds to `cell` the prediction that the token numbered `predicted` stands for.
  void add_term(int64_t predicted, int64_t input, Token target, double weight, int64_t cell,
                const TokenColumns& columns = {});
  /// Adds what the loss needs to know of an example besides its scores.
  void add_marks(const Example& example);

  const Collator& collator_;
  bool only_measures_;
  TokenTrie trie_;
  TokenTrie::Place root_ = 0;
  int64_t unit_ = 0;
  std::vector<int64_t> prediction_of_;  ///< for each token of the trie, or -1
  std::vector<TokenRange> path_;
  Shape shape_;
  Stream stream_;  ///< until build(), its `scored_tokens` are numbers in the trie
};

}  // namespace prefopt
