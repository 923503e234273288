#include "data/dealing.h"

#include <algorithm>
#include <numeric>

namespace prefopt {
namespace {

struct Hand {
  std::vector<size_t> items;
  int64_t cost = 0;
};

/// Some of a hand's items, by their places in it, in falling order.
struct Offer {
  std::vector<size_t> places;
  int64_t cost;
};

/// None of the items, each one, and for a small hand each two, cheapest first. A large hand is evened out by
/// single items.
std::vector<Offer> offers_of(const Hand& hand, std::span<const int64_t> costs) {
  constexpr size_t kSmallHand = 12;
  std::vector<Offer> offers{{{}, 0}};
  for (size_t first = 0; first < hand.items.size(); ++first) {
    const int64_t cost = costs[hand.items[first]];
    offers.push_back({{first}, cost});
    for (size_t second = 0; second < first && hand.items.size() <= kSmallHand; ++second)
      offers.push_back({{first, second}, cost + costs[hand.items[second]]});
  }
  std::ranges::stable_sort(offers, {}, &Offer::cost);
  return offers;
}

/// Makes the trade that brings the two closest together. False if none brings them closer.
bool trade(Hand& heavy, Hand& light, std::span<const int64_t> costs) {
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
  const auto pass = [](Hand& from, Hand& to, const Offer& offer) {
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

/// Few items may be dealt better than any trade between two hands finds. This tries every dealing that could
/// be, up to a fixed effort.
struct Search {
  void place(size_t depth) {
    if (depth == order.size()) {
      best = hands;
      heaviest = std::ranges::max_element(hands, {}, &Hand::cost)->cost;
      return;
    }
    const size_t item = order[depth];
    for (Hand& hand : hands) {
      if (--effort < 0 || std::ranges::max_element(hands, {}, &Hand::cost)->cost >= heaviest) return;
      if (hand.cost + costs[item] >= heaviest) continue;
      hand.items.push_back(item);
      hand.cost += costs[item];
      place(depth + 1);
      hand.items.pop_back();
      hand.cost -= costs[item];
      if (hand.items.empty()) return;  // The other empty hands are no different.
    }
  }

  std::span<const int64_t> costs;
  std::span<const size_t> order;
  std::vector<Hand>& best;
  int64_t heaviest = best[0].cost;
  std::vector<Hand> hands = std::vector<Hand>(best.size());
  int64_t effort = 400'000 / std::ssize(best);
};

}  // namespace

std::vector<int> deal_by_cost(std::span<const int64_t> costs, int ranks) {
  // The dearest first, each to the lightest hand.
  std::vector<size_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t item) { return costs[item]; });
  std::vector<Hand> hands(ranks);
  for (const size_t item : order) {
    Hand& lightest = *std::ranges::min_element(hands, {}, &Hand::cost);
    lightest.items.push_back(item);
    lightest.cost += costs[item];
  }

  // Then the heaviest trades with the lightest that it can, until it is within a hundredth of even.
  const int64_t total = std::accumulate(costs.begin(), costs.end(), int64_t{0});
  for (bool traded = true; traded;) {
    std::ranges::stable_sort(hands, std::greater(), &Hand::cost);
    traded = 100 * hands[0].cost * ranks > 101 * total &&
             std::any_of(hands.rbegin(), hands.rend() - 1,
                         [&](Hand& light) { return trade(hands[0], light, costs); });
  }

  constexpr size_t kMostSearched = 64;
  if (100 * hands[0].cost * ranks > 105 * total && hands[0].items.size() > 1 &&
      costs.size() <= kMostSearched) {
    Search{costs, order, hands}.place(0);
    std::ranges::stable_sort(hands, std::greater(), &Hand::cost);
  }

  std::vector<int> owners(costs.size());
  for (int rank = 0; rank < ranks; ++rank) {
    for (const size_t item : hands[rank].items) owners[item] = rank;
  }
  return owners;
}

}  // namespace prefopt
