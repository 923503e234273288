#pragma once

#include "train/checkpoint/manifest.h"
#include "train/inputs.h"

namespace prefopt {

// Digests of what a run reads, each under its description. Ranks compare them, and so does a resume. Weights
// are hashed as they are loaded, so theirs come later than the others.

/// Of the data and the model's config.
Json describe_inputs(const Inputs& inputs);
/// Of the model's weights, and the starting adapter's.
Json describe_starting_weights(const Inputs& inputs, const InputWeights& files);
/// Of the weights of `model.reference`; empty if there is none.
Json describe_reference_weights(const Inputs& inputs, const InputWeights& files);

enum class Sameness : uint8_t {
  whole,
  /// The rows are the same, but the checkpoint's run tokenised them by the rules of format 1, and so
  /// otherwise.
  but_for_tokens,
};

/// Refuses inputs that are no longer what the checkpoint's run read. `described` is their describe_inputs().
Sameness require_same_inputs(const Checkpoint& checkpoint, Json described, const Config& config,
                             const Inputs& inputs, const InputWeights& files);

/// The same for the digests of weights. A checkpoint from before they were loaded has none.
void require_same_weights(const Checkpoint& checkpoint, const Json& described);

}  // namespace prefopt
