#pragma once

#include "data/example.h"
#include "model/spec.h"

namespace prefopt {

/// The useful arithmetic of training on `batch`, forward and backward: no recomputation, a shared prompt
/// once, and attention only where the causal mask allows it.
double training_flops(const ModelSpec& spec, BatchView batch, bool score_prompt);

/// What a scored row costs in the head, relative to a row in all the layers.
double head_cost(const ModelSpec& spec);

}  // namespace prefopt
