#pragma once

#include "data/batch/collator.h"
#include "data/stream/token_trie.h"

namespace prefopt {

/// Builds a micro-batch's trie of texts and its predictions, an example at a time. Two privacy units share no
/// tokens, and a unit's consecutive examples have consecutive tokens.
class StreamBuilder {
 public:
  /// Starts with the examples of `first`. With `only_measures`, build() must not be called.
  explicit StreamBuilder(const Collator& collator, BatchView first = {}, bool only_measures = true)
      : collator_(collator), only_measures_(only_measures) {
    for (const Example* example : first) add(*example);
  }

  /// Adds an example, and returns how many of its tokens were in the trie already.
  int64_t add(const Example& example);

  /// The number of tokens to run. For log-probs, a leaf of the trie is only a target, and is not run.
  [[nodiscard]] int64_t tokens() const {
    return trie_.size() - (collator_.has_reward_head ? 0 : trie_.leaves());
  }
  [[nodiscard]] int64_t terms() const { return shape_.terms; }
  /// The Collator::cost() of the examples so far, for texts that are not padded.
  [[nodiscard]] int64_t cost() const;
  [[nodiscard]] std::vector<Sequence> sequences() const;
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] Stream build(uint64_t salt) &&;

 private:
  using Path = std::span<const TokenRange>;

  /// Scores the tokens of `answer`. `path` has their numbers in the trie, and `before` the previous token's.
  void score(const Answer& answer, int64_t before, Path path, int64_t cell);
  /// Adds to `cell` the prediction that the token numbered `predicted` stands for.
  void add_term(int64_t predicted, int64_t input, Token target, double weight, int64_t cell,
                const TokenColumns& columns = {});
  /// Adds the loss's other inputs for an example, such as its labels, weight and reference log-probs.
  void add_loss_inputs(const Example& example);

  const Collator& collator_;
  bool only_measures_;
  TokenTrie trie_;
  TokenTrie::Place root_ = 0;
  int64_t unit_ = 0;
  int64_t teacher_row_ = 0;             ///< that of the next term
  std::vector<int64_t> prediction_of_;  ///< the prediction of each token of the trie, or -1
  std::vector<TokenRange> path_;
  Shape shape_;
  Stream stream_;  ///< until build(), its `scored_tokens` are numbers in the trie
};

}  // namespace prefopt
