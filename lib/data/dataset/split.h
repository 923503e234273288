#pragma once

#include <vector>

#include "data/example.h"

namespace prefopt {

/// Moves about `fraction` of the examples out, and returns them. All examples of one prompt, or of one value
/// of `data.split_by`, go to one side, neither side is left empty, and both keep their order. An Item is an
/// Example or an OnlinePrompt.
template <class Item>
std::vector<Item> hold_out_by_prompt(std::vector<Item>& examples, double fraction, uint64_t seed);

}  // namespace prefopt
