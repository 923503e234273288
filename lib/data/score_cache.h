#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/example.h"

// The reference's scores, kept from one run to the next. An entry is one whole pass, since a score's last
// bits depend on what shared its stream, and a run must give the same bits with the cache as without.
namespace prefopt {

/// `scorer` stands for all that decides those bits besides the examples and their order.
std::string score_cache_key(const std::string& scorer, std::span<const Batch> rounds);

/// Nothing if there is no such entry, or it is damaged.
std::optional<std::vector<double>> find_cached_scores(const std::string& key);
/// Only warns if it cannot.
void cache_scores(const std::string& key, std::span<const double> scores);

}  // namespace prefopt
