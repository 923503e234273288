#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace prefopt {

/// The rank of each item, such that the heaviest rank's cost is near the least possible. A function of its
/// arguments alone, so every rank works out the same. Rank 0's share is the heaviest.
std::vector<int> balance_by_cost(std::span<const int64_t> costs, int ranks);

}  // namespace prefopt
