#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace prefopt {

/// The wins among pairs that are not independent of each other, such as those of one prompt.
struct Cluster {
  int64_t wins = 0;
  int64_t pairs = 0;
};

struct Interval {
  double low;
  double high;
};

/// A 95% interval for the share of wins: Wilson's, for as many independent pairs as would vary as much as
/// these clusters do. That is never more than there are, and where the clusters show no spread at all, it is
/// the count of clusters.
Interval share_interval(std::span<const Cluster> clusters);

/// Interpolated between neighbours. NaN if any value is.
double quantile(std::vector<double> values, double fraction);

}  // namespace prefopt
