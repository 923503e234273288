#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace prefopt {

/// The wins among pairs that are not independent of each other, such as those of one prompt.
struct Cluster {
  double wins = 0;  ///< a ranked list adds the share of its pairs that are ordered correctly
  int64_t pairs = 0;
};

struct Interval {
  double low;
  double high;
};

/// A 95% Wilson interval for the share of wins, at the clusters' effective sample size: the number of
/// independent pairs that would vary as much. That size is at most the number of pairs, and is the number of
/// clusters if they show no spread at all.
Interval wilson_interval(std::span<const Cluster> clusters);

/// Widens a Wilson interval by the Bonferroni correction, for the best of `count` tries on the same rows.
Interval best_of_interval(double share, Interval plain, int64_t count);

/// Widens a mean's interval in the same way.
Interval best_of_mean_interval(Interval plain, int64_t count);

/// The mean, which is NaN for no values.
double mean(std::span<const double> values);
/// The sample's standard deviation, which divides by one less than the count.
double standard_deviation(std::span<const double> values);

/// A 95% interval for the mean of independent values, by the normal approximation. One value gives NaNs.
Interval mean_interval(std::span<const double> values);

/// The judge's verdict on two answers.
struct JudgedPair {
  double win;         ///< 1, 0, or 0.5 for a tie
  double difference;  ///< the difference of the two answers' lengths
  double weight = 1;  ///< the weights of one prompt's pairs sum to 1
};
struct Estimate {
  double value;
  Interval interval;
};
/// The length-controlled win rate: a logistic regression of the wins on tanh(difference / its root mean
/// square), read at no difference. Weak normal priors keep it finite where length alone decides, and its 95%
/// interval is then wide.
Estimate win_rate_at_equal_length(std::span<const JudgedPair> pairs);

/// A quantile, interpolated between neighbouring values. NaN if any value is NaN.
double quantile(std::vector<double> values, double fraction);

}  // namespace prefopt
