#pragma once

#include "data/hub/model_source.h"

// An adapter is published, so its files name a local base model only by its folder's name. Where that lies is
// kept on this machine.
namespace prefopt {

/// A model's hub id, or the last part of its folder as a relative path, which no tool takes for a hub id.
std::string published_name(const ModelSource& base);

/// Records in the cache where a local base with that digest lies, for adapters that have left their run's
/// folder.
void remember_base(const ModelSource& base, const std::string& digest);

/// Where the base that an adapter calls `name` lies, by the adapter's run or else by the cache. If neither
/// knows, it is `name`.
std::string locate_base(const std::string& name, const std::string& digest,
                        const std::optional<fs::path>& run);

}  // namespace prefopt
