#pragma once

#include "run/policy.h"

// Tokens that would leave a trained model unable to do what it was trained for.
namespace prefopt {

/// Warns if the saved model or adapter will not stop at the end of the assistant's turn.
void warn_of_endings(const Config& config, const Inputs& inputs);

/// Warns of scored tokens that the base model has never learnt, which an adapter cannot teach it.
/// If the answers end in such a token, it refuses a run that has not begun.
void check_untrained_tokens(const Inputs& inputs, const LoadedModel& policy, bool has_begun);

}  // namespace prefopt
