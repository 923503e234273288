#pragma once

#include <vector>

#include "data/dataset/dataset.h"

namespace prefopt {

/// Counts the exact copies and the contradictions among the rows in `report`, and with `drops` removes them.
/// The rows of two privacy units are never compared. An Item is an Example or an OnlinePrompt.
template <class Item>
void find_duplicates(std::vector<Item>& items, bool drops, SplitReport& report);

/// A row that differs little from an earlier one.
struct NearCopy {
  int64_t row;
  int64_t original;
};

/// Finds the training rows that share most of their tokens with an earlier row, and are no exact copies of
/// it. Candidates come from MinHash, so the time is linear, and a few are missed.
std::vector<NearCopy> find_near_copies(const Dataset& data, int threads);

}  // namespace prefopt
