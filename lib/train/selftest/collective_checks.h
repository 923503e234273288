#pragma once

#include <ostream>

#include "train/dist/group.h"

namespace prefopt {

/// Runs each collective that training uses on numbers whose results are known exactly, and prints a table.
/// With `bandwidth`, also times a large all-reduce. Returns whether all were right on every rank.
bool print_collective_checks(std::ostream& out, Group& group, at::Device device, bool bandwidth);

/// A collective. Returns the ranks on which `success` is false.
std::vector<int> ranks_without(Group& group, bool success);

}  // namespace prefopt
