#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

namespace prefopt {

/// A run of examples or prompts whose source has one `weight`.
struct WeightedPart {
  int64_t first;
  int64_t size;
  int64_t taken;  ///< how many an epoch takes, with repeats
};

template <class Item>
std::vector<WeightedPart> weighted_parts(std::span<const Item> items) {
  std::vector<WeightedPart> parts;
  for (auto first = items.begin(), last = first; first != items.end(); first = last) {
    last = std::find_if(first, items.end(),
                        [&](const Item& item) { return item.source_weight != first->source_weight; });
    const int64_t taken = std::llround(first->source_weight * static_cast<double>(last - first));
    parts.push_back({first - items.begin(), last - first, std::max<int64_t>(taken, 1)});
  }
  return parts;
}

inline int64_t epoch_size(std::span<const WeightedPart> parts) {
  int64_t size = 0;
  for (const WeightedPart& part : parts) size += part.taken;
  return size;
}

}  // namespace prefopt
