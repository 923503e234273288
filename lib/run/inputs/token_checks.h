#pragma once

#include "run/inputs/inputs.h"

// Checks for tokens that the trained model could not learn, or could not stop at.
namespace prefopt {

/// Refuses a new run whose model could not learn to stop, and warns if PEFT would not stop its adapter.
void check_endings(const DataConfig& stated, const Inputs& inputs, bool has_begun);

/// Warns of scored tokens that the base model has never learnt, which an adapter cannot teach it.
/// If the answers end in such a token, it refuses a run that has not begun.
void check_untrained_tokens(const Inputs& inputs, const LoadedModel& policy, bool has_begun);

}  // namespace prefopt
