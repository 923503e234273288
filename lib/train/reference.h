#pragma once

#include "data/sampler.h"
#include "model/decoder.h"
#include "weights/weight_files.h"

namespace prefopt {

/// Scores only what a run of so many steps will use, cut as its first epoch will be, so that the first step's
/// rewards are zero.
void score_run(const Decoder& reference, const Collator& collator, Sampler& sampler, int64_t steps);

/// Loads `model.reference`, scores the run and the evaluation rows with it, and frees it again. Returns the
/// seconds that scoring the run took.
double score_with_other_model(const ModelSpec& spec, const WeightFiles& files, const ops::Backend& backend,
                              const Collator& collator, Sampler& sampler, int64_t steps,
                              std::span<Example> eval);

}  // namespace prefopt
