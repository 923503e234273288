#pragma once

#include <functional>

#include "base/json.h"
#include "data/stream.h"
#include "dist/group.h"
#include "model/decoder.h"
#include "objective/objective.h"

namespace prefopt {

/// Scores examples without gradients, in rounds. Each round is dealt to the ranks as a step is, and every
/// rank learns all of its results.
struct Scorer {
  const Decoder& decoder;
  const Collator& collator;
  Group& group;
  /// Called by every rank after each round. It may throw.
  std::function<void()> after_round = [] {};
  bool hides_data = false;  ///< then the reference's progress is not shown, since it counts the secret draws
  /// All that decides the bits of the decoder's scores, to cache them under. Empty to cache none.
  std::string cache_identity{};

  /// Records the decoder's present scores as the reference of the examples that have none. Before the first
  /// update the policy is the reference, so no second copy of the weights is ever needed. Where the collator
  /// shares, a text is scored once, except that the first round runs just as the first step will.
  void score_reference(std::span<const Batch> rounds) const;

  /// Each example's `loss` and metrics, in order. With `is_reference`, this pass also records their
  /// reference.
  [[nodiscard]] std::vector<Json> evaluate(const Objective& objective, BatchView examples,
                                           bool is_reference) const;

  /// In order, and of about a step's size.
  [[nodiscard]] std::vector<Batch> rounds_of(BatchView examples) const;
};

}  // namespace prefopt
