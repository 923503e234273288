#pragma once

#include <cstdint>

// Bounds that the config shares with the files and flags that state the same things.
namespace prefopt {

inline constexpr int64_t kLargestCount = 1'000'000'000;
inline constexpr int64_t kMostLoraRank = 4096;
inline constexpr int kMostLocalRanks = 256;
/// The lowest noise multiplier that gives privacy. Below it, ε is taken to be infinite.
inline constexpr double kLeastNoise = 0.01;
inline constexpr double kMostNoise = 1e6;

}  // namespace prefopt
