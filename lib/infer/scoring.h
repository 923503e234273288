#pragma once

#include "base/json.h"
#include "data/stream.h"
#include "model/decoder.h"
#include "objective/objective.h"

namespace prefopt {

/// Records the decoder's present scores as the examples' reference. Before the first update the policy is the
/// reference, so no second copy of the weights is ever needed.
void score_reference(const Decoder& decoder, const Collator& collator, std::span<const Batch> steps);

/// The objective's metrics over all of `examples`. With `is_reference`, this pass also records their
/// reference.
Json evaluate(const Decoder& decoder, const Collator& collator, const Objective& objective,
              BatchView examples, bool is_reference);

}  // namespace prefopt
