#include "report/metrics/statistics.h"

#include <cmath>

#include "base/random.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

TEST_CASE("the interval is Wilson's, and pairs that only repeat their prompt's outcome do not narrow it") {
  // From the closed form of the score interval.
  const auto [wins, count, low, high] = GENERATE(table<int, int, double, double>(
      {{81, 263, 0.2553, 0.3662}, {0, 20, 0, 0.1611}, {1, 29, 0.0061, 0.1718}}));
  const int64_t repeats = GENERATE(1, 6);
  std::vector<Cluster> clusters(count, {0, repeats});
  std::fill_n(clusters.begin(), wins, Cluster{static_cast<double>(repeats), repeats});
  CHECK(std::abs(wilson_interval(clusters).low - low) < 1e-4);
  CHECK(std::abs(wilson_interval(clusters).high - high) < 1e-4);
}

TEST_CASE("the interval covers the truth 95 times in 100 where a prompt's pairs go together") {
  constexpr int kTrials = 2000;
  Random random(1, 0);
  int covered = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<Cluster> clusters(60);
    for (auto& [wins, pairs] : clusters) {
      const double chance = random.uniform() < 0.6 ? 0.95 : 0.1;
      pairs = 1 + static_cast<int64_t>(random.below(6));
      for (int64_t pair = 0; pair < pairs; ++pair) wins += random.uniform() < chance ? 1 : 0;
    }
    const auto [low, high] = wilson_interval(clusters);
    covered += low <= 0.61 && 0.61 <= high ? 1 : 0;
  }
  CHECK(covered > 0.93 * kTrials);
  CHECK(covered < 0.97 * kTrials);
}

TEST_CASE("quantiles interpolate") {
  CHECK(quantile({4, 1, 2, 3}, 0.5) == 2.5);
  CHECK(quantile({7}, 0.9) == 7);
  CHECK(std::isnan(quantile({1, NAN}, 0.1)));
}

TEST_CASE("the win rate at equal length is the one that the judge would give there") {
  // The longer answer gains 2 in log-odds for each unit of tanh, and B's answers are mostly the longer.
  const double own_log_odds = GENERATE(-1.0, 0.0, 1.5);
  Random random(5, 0);
  std::vector<JudgedPair> pairs(20'000);
  double squares = 0;
  for (JudgedPair& pair : pairs)
    squares += std::pow(pair.difference = 300 * random.uniform() - 80, 2) / 20'000;
  for (JudgedPair& pair : pairs)
    pair.win = random.uniform() <
                       1 / (1 + std::exp(-own_log_odds - 2 * std::tanh(pair.difference / std::sqrt(squares))))
                   ? 1
                   : 0;
  const auto [value, interval] = win_rate_at_equal_length(pairs);
  const double expected = 1 / (1 + std::exp(-own_log_odds));
  CHECK(std::abs(value - expected) < 0.015);
  CHECK(interval.high - interval.low < 0.03);
}

TEST_CASE("where length alone decides, the win rate at equal length is left open") {
  std::vector<JudgedPair> pairs;
  for (int index = 0; index < 200; ++index) pairs.push_back({1, 50.0 + index});
  const Interval interval = win_rate_at_equal_length(pairs).interval;
  CHECK(interval.low < 0.2);
  CHECK(interval.high > 0.8);
  CHECK(win_rate_at_equal_length(std::vector<JudgedPair>(9, {0.5, 0})).value == 0.5);
}

}  // namespace
}  // namespace prefopt::test
