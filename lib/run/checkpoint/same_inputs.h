#pragma once

#include "run/inputs/inputs.h"
#include "saved/manifest.h"

namespace prefopt {

// Digests of a run's inputs, keyed by their descriptions. The ranks compare them, and so does a resume.
// Weights are hashed as they are loaded, so their digests come later than the others.

/// The digests of the data and of the model's config.
Json describe_inputs(const Inputs& inputs);
/// The digests of the model's weights and of the starting adapter's.
Json describe_starting_weights(const Inputs& inputs, const InputWeights& files);
/// The digest of the weights of `model.reference`; empty if there is no such model.
Json describe_reference_weights(const Inputs& inputs, const InputWeights& files);

/// The advice for a run that cannot resume from a checkpoint.
std::string advise_on_training_on(const Checkpoint& checkpoint);

/// Refuses inputs that have changed since the checkpoint. `described` comes from describe_inputs().
void require_same_inputs(const Checkpoint& checkpoint, Json described, const Inputs& inputs,
                         const InputWeights& files);
/// Whether a checkpoint's reference scores are of the rows that are held out now.
bool has_same_held_out_rows(const Checkpoint& checkpoint, const Json& described);
/// Refuses inputs that have changed since the run in a folder finished.
void require_same_result(const fs::path& run, const Config& config, const Inputs& inputs,
                         const InputWeights& files);

/// Refuses weights that differ from a checkpoint's. A checkpoint from before loading has no digests.
void require_same_weights(const Checkpoint& checkpoint, const Json& described);

}  // namespace prefopt
