#pragma once

#include "train/infer/scoring.h"

// KTO's baseline estimates the policy's KL from the reference on mismatches. A mismatch is one row's prompt
// with another row's answer.
namespace prefopt {

/// Gives each example a mismatch, which the result owns. Its answer is cut to `max_length`, and comes from
/// the nearest earlier example in the step with another prompt, wrapping around at the step's start.
std::vector<Example> make_mismatches(std::span<const Batch> steps, int64_t max_length);

/// The mismatches of those examples that have one.
Batch mismatches_of(BatchView examples);

/// Sets each example's baseline to the mean log-ratio of all their mismatches, clamped at 0.
void set_kl_baseline(BatchView examples, const ScoreFunction& score);

}  // namespace prefopt
