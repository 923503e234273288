#include "data/batch/balance.h"

#include <algorithm>
#include <numeric>

namespace prefopt {
namespace {

struct Bin {
  std::vector<size_t> items;
  int64_t cost = 0;
};

/// A subset of a bin's items, given by their indices in the bin in descending order.
struct Subset {
  std::vector<size_t> places;
  int64_t cost;
};

/// Lists the subsets of up to one item, or of up to two for a small bin, cheapest first.
std::vector<Subset> subsets_of(const Bin& bin, std::span<const int64_t> costs) {
  constexpr size_t kSmallBin = 12;
  std::vector<Subset> subsets{{{}, 0}};
  for (size_t first = 0; first < bin.items.size(); ++first) {
    const int64_t cost = costs[bin.items[first]];
    subsets.push_back({{first}, cost});
    for (size_t second = 0; second < first && bin.items.size() <= kSmallBin; ++second)
      subsets.push_back({{first, second}, cost + costs[bin.items[second]]});
  }
  std::ranges::stable_sort(subsets, {}, &Subset::cost);
  return subsets;
}

/// Swaps the subsets that bring two bins' costs closest. Returns false if no swap helps.
bool swap_items(Bin& heavy, Bin& light, std::span<const int64_t> costs) {
  const int64_t gap = heavy.cost - light.cost;
  const std::vector<Subset> given = subsets_of(heavy, costs);
  const std::vector<Subset> taken = subsets_of(light, costs);
  std::pair<const Subset*, const Subset*> best{};
  int64_t least = gap;
  for (const Subset& give : given) {
    const auto near = std::ranges::lower_bound(taken, give.cost - gap / 2, {}, &Subset::cost);
    for (auto take = near - (near == taken.begin() ? 0 : 1); take != taken.end() && take <= near; ++take) {
      if (const int64_t left = std::abs(gap - 2 * (give.cost - take->cost)); left < least) {
        least = left;
        best = {&give, &*take};
      }
    }
  }
  if (best.first == nullptr) return false;
  const auto pass = [](Bin& from, Bin& to, const Subset& subset) {
    for (const size_t place : subset.places) {
      to.items.push_back(from.items[place]);
      from.items.erase(from.items.begin() + static_cast<ptrdiff_t>(place));
    }
    from.cost -= subset.cost;
    to.cost += subset.cost;
  };
  pass(heavy, light, *best.first);
  pass(light, heavy, *best.second);
  return true;
}

/// An exhaustive search with a fixed effort. For few items, it can beat any swap between two bins.
struct AssignmentSearch {
  void place(size_t depth) {
    if (depth == order.size()) {
      best = bins;
      heaviest = std::ranges::max_element(bins, {}, &Bin::cost)->cost;
      return;
    }
    const size_t item = order[depth];
    for (Bin& bin : bins) {
      if (--effort < 0 || std::ranges::max_element(bins, {}, &Bin::cost)->cost >= heaviest) return;
      if (bin.cost + costs[item] >= heaviest) continue;
      bin.items.push_back(item);
      bin.cost += costs[item];
      place(depth + 1);
      bin.items.pop_back();
      bin.cost -= costs[item];
      if (bin.items.empty()) return;  // The other empty bins are no different.
    }
  }

  std::span<const int64_t> costs;
  std::span<const size_t> order;
  std::vector<Bin>& best;
  int64_t heaviest = best[0].cost;
  std::vector<Bin> bins = std::vector<Bin>(best.size());
  int64_t effort = 400'000 / std::ssize(best);
};

}  // namespace

std::vector<int> balance_by_cost(std::span<const int64_t> costs, int ranks) {
  // Give each item to the lightest bin, the most expensive item first.
  std::vector<size_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t item) { return costs[item]; });
  std::vector<Bin> bins(ranks);
  for (const size_t item : order) {
    Bin& lightest = *std::ranges::min_element(bins, {}, &Bin::cost);
    lightest.items.push_back(item);
    lightest.cost += costs[item];
  }

  // Then swap between the heaviest bin and the lightest that helps, until it is within 1% of the mean.
  const int64_t total = std::accumulate(costs.begin(), costs.end(), int64_t{0});
  for (bool swapped = true; swapped;) {
    std::ranges::stable_sort(bins, std::greater(), &Bin::cost);
    swapped = 100 * bins[0].cost * ranks > 101 * total &&
              std::any_of(bins.rbegin(), bins.rend() - 1,
                          [&](Bin& light) { return swap_items(bins[0], light, costs); });
  }

  constexpr size_t kMostSearched = 64;
  if (100 * bins[0].cost * ranks > 105 * total && bins[0].items.size() > 1 && costs.size() <= kMostSearched) {
    AssignmentSearch{costs, order, bins}.place(0);
    std::ranges::stable_sort(bins, std::greater(), &Bin::cost);
  }

  std::vector<int> owners(costs.size());
  for (int rank = 0; rank < ranks; ++rank) {
    for (const size_t item : bins[rank].items) owners[item] = rank;
  }
  return owners;
}

}  // namespace prefopt
