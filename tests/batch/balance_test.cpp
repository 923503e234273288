#include "data/batch/balance.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "base/random.h"
#include "data/batch/collator.h"
#include "data/batch/sampler.h"
#include "support/loaded.h"

namespace prefopt::test {
namespace {

std::vector<int64_t> loads_of(std::span<const int64_t> costs, std::span<const int> owners, int ranks) {
  std::vector<int64_t> loads(ranks);
  for (size_t item = 0; item < costs.size(); ++item) loads.at(owners[item]) += costs[item];
  return loads;
}

/// The heaviest load of the best assignment, by trying them all.
int64_t least_possible(std::span<const int64_t> costs, std::vector<int64_t>& loads, int64_t best) {
  if (std::ranges::max(loads) >= best || costs.empty()) return std::min(best, std::ranges::max(loads));
  for (int64_t& load : loads) {
    load += costs[0];
    best = least_possible(costs.subspan(1), loads, best);
    load -= costs[0];
    if (load == 0) break;
  }
  return best;
}

TEST_CASE("a step is balanced within 5% of even wherever any assignment is") {
  Random random(1, 0);
  int allowed = 0;
  for (int round = 0; round < 1500; ++round) {
    const int ranks = 2 + static_cast<int>(random.below(3));
    std::vector<int64_t> costs(random.below(12));
    for (int64_t& cost : costs)
      cost = std::llround(20 * std::exp(ratio(static_cast<int64_t>(random.below(1000)), 300)));
    const std::vector<int64_t> loads = loads_of(costs, balance_by_cost(costs, ranks), ranks);
    REQUIRE(loads[0] == std::ranges::max(loads));
    const int64_t total = std::reduce(costs.begin(), costs.end());
    std::ranges::sort(costs, std::greater());
    std::vector<int64_t> empty(ranks);
    const int64_t best = least_possible(costs, empty, total + 1);
    CAPTURE(costs, ranks, loads, best);
    allowed += 100 * best * ranks <= 105 * total ? 1 : 0;
    CHECK(100 * loads[0] * ranks <= std::max(105 * total, 100 * best * ranks));
  }
  CHECK(allowed > 500);
}

TEST_CASE("real steps are balanced evenly, with every pair once", "[data]") {
  Dataset data = load_tiny({"data.train=" + test_data("data/hh-harmless.train.jsonl.gz")});
  const auto [size, ranks] =
      GENERATE(table<int64_t, int64_t>({{16, 2}, {32, 4}, {32, 8}, {64, 16}, {512, 64}}));
  const Collator collator{.limits = {size, size, 1024, ranks}, .head_cost = 0.27};
  EpochSampler sampler(data.train, size, false, 0);
  for (int64_t number = 1; number < sampler.steps_per_epoch(); ++number) {
    const Batch step = sampler.step(number);
    const std::vector<Batch> shares = collator.balance(step);
    Batch balanced;
    std::vector<int64_t> costs;
    for (const Batch& share : shares) {
      CHECK(collator.arrange(share) == share);
      costs.push_back(collator.cost(share));
      balanced.insert(balanced.end(), share.begin(), share.end());
    }
    std::ranges::sort(balanced);
    CHECK(balanced == step);
    // With four pairs a rank, one long pair may be more than a rank's share.
    CAPTURE(size, ranks, number, shares[0].size());
    if (shares[0].size() > 1)
      CHECK(ratio(std::ranges::max(costs) * ranks, std::reduce(costs.begin(), costs.end())) <= 1.05);
  }
}

}  // namespace
}  // namespace prefopt::test
