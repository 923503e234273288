#pragma once

#include "train/infer/scoring.h"

// KTO's baseline is an estimate of the policy's KL from the reference. It is taken on mismatches, each of
// which is a row's prompt with another row's answer.
namespace prefopt {

/// Gives each example a mismatch, which the result owns. The answer comes from the nearest earlier example of
/// the same step that has another prompt, going round to the step's end. It is cut to `max_length`.
std::vector<Example> make_mismatches(std::span<const Batch> steps, int64_t max_length);

/// The mismatches of those examples that have one.
Batch mismatches_of(BatchView examples);

/// Sets each example's baseline to the mean log-ratio of all their mismatches, or to 0 if that mean is
/// negative.
void set_kl_baseline(BatchView examples, const ScoreFunction& score);

}  // namespace prefopt
