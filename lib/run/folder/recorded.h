#pragma once

#include "base/json/json.h"
#include "base/os/files.h"
#include "config/config.h"

// What a run's folder remembers of the settings and the inputs that it began with.
namespace prefopt {

/// Gives the defaults of `config` the values that the run in its folder had for them, where they would come
/// out otherwise today.
void keep_recorded_settings(Config& config);

/// The digests of what a run read, each under its description. Empty if the run kept none.
Json recorded_inputs(const fs::path& run);

/// The first of `digests` that `recorded` has with another value, or an empty string.
std::string first_changed(const Json& recorded, const Json& digests);

}  // namespace prefopt
