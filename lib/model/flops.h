#pragma once

#include "data/example.h"
#include "model/families/spec.h"

namespace prefopt {

/// Returns the model FLOPs of a forward and backward pass on `batch`. Recomputation is not counted, a shared
/// prefix counts once, and attention counts only where the mask allows it. If `adapter_size` is above 0, that
/// many weights are trained and the base weights get no gradient.
double training_flops(const ModelSpec& spec, BatchView batch, bool score_prompt, int64_t adapter_size = 0);

/// A scored token's cost in the head, relative to a token's cost in all the layers.
double head_cost(const ModelSpec& spec);

}  // namespace prefopt
