#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/example.h"

// The reference's scores, kept from one run to the next. An entry is one whole pass, since a score's last
// bits depend on what shared its stream, and a run must give the same bits with the cache as without.
namespace prefopt {

/// The cache key of a pass. `scorer` identifies all that determines the scores, apart from the batches.
std::string score_cache_key(const std::string& scorer, std::span<const Batch> batches);

/// The scores cached under `key`, or nothing if the entry is missing or damaged.
std::optional<std::vector<double>> find_cached_scores(const std::string& key);
/// Stores scores under `key`. A failure to write is only a warning.
void cache_scores(const std::string& key, std::span<const double> scores);

}  // namespace prefopt
