// Collator::balance(): which rank runs which of a step's examples.

#include <algorithm>
#include <numeric>

#include "data/batch/balance.h"
#include "data/batch/collator.h"
#include "data/batch/stream_builder.h"

namespace prefopt {
namespace {

/// The length of the prefix that all the prompts have. Every rank runs it, whatever its share.
int64_t common_prefix(const Collator& collator, BatchView arranged) {
  if (!collator.share_prefix || arranged.front()->unit != arranged.back()->unit) return 0;
  const TokenSpan first = arranged.front()->prompt;
  return std::ranges::mismatch(first, arranged.back()->prompt).in1 - first.begin();
}

/// Groups of consecutive examples that share a long prefix. Each group goes to one rank.
struct PrefixGroups {
  std::vector<BatchView> examples;
  std::vector<int64_t> costs;  ///< each group's cost, without the common prefix
  bool has_split = false;      ///< whether a group was split for exceeding half of a rank's share
};

PrefixGroups find_prefix_groups(const Collator& collator, BatchView arranged) {
  PrefixGroups groups;
  if (pads_each_text(collator.padding)) {
    for (size_t index = 0; index < arranged.size(); ++index)
      groups.examples.push_back(arranged.subspan(index, 1));
    groups.costs.assign(arranged.size(), 1);
    return groups;
  }
  const int64_t common = common_prefix(collator, arranged);
  const int64_t most = (collator.cost(arranged) - common) / (2 * collator.limits.ranks);
  for (; !arranged.empty(); arranged = arranged.subspan(groups.examples.back().size())) {
    StreamBuilder builder(collator);
    builder.add(*arranged[0]);
    int64_t cost = builder.cost() - common;
    size_t count = 1;
    for (; count < arranged.size(); ++count) {
      const int64_t before = builder.tokens();
      const int64_t shared = builder.add(*arranged[count]) - common;
      if (shared <= 0 || Collator::kTokensPerRerun * shared < shared + builder.tokens() - before) break;
      if (builder.cost() - common > most) {
        groups.has_split = true;
        break;
      }
      cost = builder.cost() - common;
    }
    groups.examples.push_back(arranged.first(count));
    groups.costs.push_back(cost);
  }
  return groups;
}

/// Gives each rank a contiguous range of the step, so that a prefix is run again only at a boundary.
std::vector<Batch> share_in_order(const Collator& collator, BatchView arranged) {
  std::vector<int64_t> reruns;
  std::vector<int64_t> totals{0};
  for (StreamBuilder builder(collator); const Example* example : arranged) {
    reruns.push_back(builder.add(*example));
    totals.push_back(builder.cost());
  }
  const auto ranges_within = [&](int64_t most) {
    std::vector<int64_t> ends{0};
    while (ends.back() < std::ssize(arranged) && std::ssize(ends) <= collator.limits.ranks) {
      const int64_t begin = ends.back();
      const auto beyond = std::ranges::upper_bound(totals, totals[begin] - reruns[begin] + most);
      ends.push_back(std::max(begin, beyond - totals.begin() - 1));
    }
    return ends;
  };
  int64_t most = totals.back();
  for (int64_t least = 0; least < most;) {
    const int64_t middle = std::midpoint(least, most);
    if (ranges_within(middle).back() == std::ssize(arranged))
      most = middle;
    else
      least = middle + 1;
  }
  const std::vector<int64_t> ends = ranges_within(most);
  std::vector<Batch> shares(collator.limits.ranks);
  for (size_t rank = 0; rank + 1 < ends.size(); ++rank)
    shares[rank].assign(arranged.begin() + ends[rank], arranged.begin() + ends[rank + 1]);
  return shares;
}

int64_t heaviest_cost(const Collator& collator, const std::vector<Batch>& shares) {
  int64_t most = 0;
  for (const Batch& share : shares) most = std::max(most, collator.cost(share));
  return most;
}

}  // namespace

std::vector<Batch> Collator::balance(BatchView step) const {
  const Batch arranged = arrange(step);
  if (limits.ranks == 1) return {arranged};
  std::vector<Batch> shares(limits.ranks);
  if (arranged.empty()) return shares;
  const PrefixGroups groups = find_prefix_groups(*this, arranged);
  for (size_t index = 0; const int rank : balance_by_cost(groups.costs, static_cast<int>(limits.ranks)))
    std::ranges::copy(groups.examples[index++], std::back_inserter(shares[rank]));
  if (!groups.has_split) return shares;
  // The parts of a split group were costed as if they shared nothing, and may lie on different ranks.
  std::vector<Batch> in_order = share_in_order(*this, arranged);
  return heaviest_cost(*this, in_order) < heaviest_cost(*this, shares) ? in_order : shares;
}

}  // namespace prefopt
