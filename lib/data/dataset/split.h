#pragma once

#include <vector>

#include "data/example.h"

namespace prefopt {

/// Moves about `fraction` of the examples out, and returns them. All examples of one prompt go to one side,
/// neither side is left empty, and both keep their order.
std::vector<Example> hold_out_by_prompt(std::vector<Example>& examples, double fraction, uint64_t seed);

}  // namespace prefopt
