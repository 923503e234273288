#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace prefopt {

/// Assigns each item to a rank, so that the highest cost of a rank is near its minimum. The result is
/// deterministic, so all ranks agree on it. Rank 0 gets the heaviest share.
std::vector<int> balance_by_cost(std::span<const int64_t> costs, int ranks);

}  // namespace prefopt
