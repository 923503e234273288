#include "data/batch/balance.h"

#include <algorithm>
#include <numeric>

namespace prefopt {
namespace {

struct Bin {
  std::vector<size_t> items;
  int64_t cost = 0;
};

/// Some of a bin's items, by their places in it, in falling order.
struct Offer {
  std::vector<size_t> places;
  int64_t cost;
};

/// None of the items, each one, and for a small bin each two, cheapest first. A large bin is evened out by
/// single items.
std::vector<Offer> offers_of(const Bin& bin, std::span<const int64_t> costs) {
  constexpr size_t kSmallBin = 12;
  std::vector<Offer> offers{{{}, 0}};
  for (size_t first = 0; first < bin.items.size(); ++first) {
    const int64_t cost = costs[bin.items[first]];
    offers.push_back({{first}, cost});
    for (size_t second = 0; second < first && bin.items.size() <= kSmallBin; ++second)
      offers.push_back({{first, second}, cost + costs[bin.items[second]]});
  }
  std::ranges::stable_sort(offers, {}, &Offer::cost);
  return offers;
}

/// Makes the trade that brings the two closest together. False if none brings them closer.
bool trade(Bin& heavy, Bin& light, std::span<const int64_t> costs) {
  const int64_t gap = heavy.cost - light.cost;
  const std::vector<Offer> given = offers_of(heavy, costs);
  const std::vector<Offer> taken = offers_of(light, costs);
  std::pair<const Offer*, const Offer*> best{};
  int64_t least = gap;
  for (const Offer& give : given) {
    const auto near = std::ranges::lower_bound(taken, give.cost - gap / 2, {}, &Offer::cost);
    for (auto take = near - (near == taken.begin() ? 0 : 1); take != taken.end() && take <= near; ++take) {
      if (const int64_t left = std::abs(gap - 2 * (give.cost - take->cost)); left < least) {
        least = left;
        best = {&give, &*take};
      }
    }
  }
  if (best.first == nullptr) return false;
  const auto pass = [](Bin& from, Bin& to, const Offer& offer) {
    for (const size_t place : offer.places) {
      to.items.push_back(from.items[place]);
      from.items.erase(from.items.begin() + static_cast<ptrdiff_t>(place));
    }
    from.cost -= offer.cost;
    to.cost += offer.cost;
  };
  pass(heavy, light, *best.first);
  pass(light, heavy, *best.second);
  return true;
}

/// Few items may be balanced better than any trade between two bins finds. This tries every assignment that
/// could be, up to a fixed effort.
struct Search {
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
  // The most expensive first, each to the lightest bin.
  std::vector<size_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t item) { return costs[item]; });
  std::vector<Bin> bins(ranks);
  for (const size_t item : order) {
    Bin& lightest = *std::ranges::min_element(bins, {}, &Bin::cost);
    lightest.items.push_back(item);
    lightest.cost += costs[item];
  }

  // Then the heaviest trades with the lightest that it can, until it is within a hundredth of even.
  const int64_t total = std::accumulate(costs.begin(), costs.end(), int64_t{0});
  for (bool traded = true; traded;) {
    std::ranges::stable_sort(bins, std::greater(), &Bin::cost);
    traded =
        100 * bins[0].cost * ranks > 101 * total &&
        std::any_of(bins.rbegin(), bins.rend() - 1, [&](Bin& light) { return trade(bins[0], light, costs); });
  }

  constexpr size_t kMostSearched = 64;
  if (100 * bins[0].cost * ranks > 105 * total && bins[0].items.size() > 1 && costs.size() <= kMostSearched) {
    Search{costs, order, bins}.place(0);
    std::ranges::stable_sort(bins, std::greater(), &Bin::cost);
  }

  std::vector<int> owners(costs.size());
  for (int rank = 0; rank < ranks; ++rank) {
    for (const size_t item : bins[rank].items) owners[item] = rank;
  }
  return owners;
}

}  // namespace prefopt
