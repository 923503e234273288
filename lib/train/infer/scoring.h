#pragma once

#include <functional>

#include "model/decoder.h"
#include "train/dist/group.h"

namespace prefopt {

/// One example's summed log-probs: its prompt's, and then each answer's.
using ExampleScores = std::vector<double>;
/// Scores some examples with a model, and returns their scores in order.
using ScoreFunction = std::function<std::vector<ExampleScores>(BatchView)>;

/// Scores examples without gradients, in batches. Each batch is balanced over the ranks as a step is, and
/// every rank learns all of its results.
class Scorer {
 public:
  /// The scores that an example gets.
  enum class Unit : uint8_t {
    text,    ///< ExampleScores
    token,   ///< the log-prob of each scored token
    figures  ///< beside a teacher, the sum of each figure of ops::divergence()
  };

  /// Every rank calls `pause` between batches, and `pause` may throw.
  Scorer(
      Decoder decoder, const Collator& collator, Group& group, std::function<void()> pause = [] {})
      : decoder_(std::move(decoder)),
        collator_(decoder_.head().fit(collator)),
        group_(group),
        pause_(std::move(pause)) {}

  [[nodiscard]] const Collator& collator() const { return collator_; }
  [[nodiscard]] Group& group() const { return group_; }
  [[nodiscard]] const Decoder& decoder() const { return decoder_; }
  void pause() const { pause_(); }
  /// How often this rank has run out of memory and halved a micro-batch, which changes the scores' last bits.
  [[nodiscard]] int64_t splits() const { return splits_; }

  /// Cuts examples into batches of about a step's size.
  [[nodiscard]] std::vector<Batch> batches_of(BatchView examples) const;
  /// The scores of one batch's examples, in order.
  std::vector<ExampleScores> score_batch(BatchView batch, Unit unit = Unit::text);
  /// The scores of any number of examples, in order, with the progress shown.
  std::vector<ExampleScores> score_all(BatchView examples, Unit unit = Unit::text);

 private:
  /// Appends a micro-batch's scores, in several parts where it runs out of memory.
  void score_micro_batch(BatchView batch, Unit unit, std::vector<at::Tensor>& tables);
  std::vector<ExampleScores> score_share(BatchView share, Unit unit);

  Decoder decoder_;
  Collator collator_;
  Group& group_;
  std::function<void()> pause_;
  int64_t splits_ = 0;
};

}  // namespace prefopt
