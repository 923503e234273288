#pragma once

#include "data/hub/model_source.h"

// An adapter may be published, so its files name a local base model only by the last part of its path. The
// full path is recorded on this machine.
namespace prefopt {

/// Returns a model's hub id, or "./" and its folder's name, which no tool mistakes for a hub id.
std::string published_name(const ModelSource& base);

/// Records a local base's path in the cache, for adapters that are moved out of their run's folder.
void remember_base(const ModelSource& base, const std::string& digest);

/// Returns the path of the base that an adapter calls `name`, as the adapter's run or else the cache records
/// it. Returns `name` if neither has a record.
std::string locate_base(const std::string& name, const std::string& digest,
                        const std::optional<fs::path>& run);

}  // namespace prefopt
