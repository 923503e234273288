#pragma once

#include "data/example.h"
#include "model/families/spec.h"

namespace prefopt {

/// The useful arithmetic of training on `batch`, forward and backward: no recomputation, a shared prefix
/// once, and attention only where the mask allows it. With an `adapter_size`, that many weights are trained
/// and the model's own get no gradient.
double training_flops(const ModelSpec& spec, BatchView batch, bool score_prompt, int64_t adapter_size = 0);

/// A scored token's cost in the head, relative to a token's cost in all the layers.
double head_cost(const ModelSpec& spec);

}  // namespace prefopt
