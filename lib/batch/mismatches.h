#pragma once

#include "batch/sampler.h"
#include "data/example.h"

// KTO estimates the policy's KL from the reference on mismatches: each row's prompt with another row's
// answer.
namespace prefopt {

/// Gives each example a mismatch, which the result owns. The answer is that of the nearest earlier example of
/// the same step that has another prompt, going round to the step's end, and is cut to `max_length`.
std::vector<Example> make_mismatches(std::span<const Batch> steps, int64_t max_length);
/// The mismatches of a sampler's examples. A row keeps its partner of the first epoch, so that the reference
/// can score them all beforehand.
inline std::vector<Example> make_mismatches(Sampler& sampler, int64_t max_length) {
  return make_mismatches(sampler.first_uses(0, sampler.steps_per_epoch()), max_length);
}

/// The mismatches of those of the examples that have one.
Batch mismatches_of(BatchView examples);

}  // namespace prefopt
