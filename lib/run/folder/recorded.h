#pragma once

#include "base/json/json.h"
#include "base/os/files.h"
#include "config/config.h"

// The settings and inputs that a run's folder recorded when the run began.
namespace prefopt {

/// Sets the defaults of `config` to the values that the run in its folder began with, where they differ.
void keep_recorded_settings(Config& config);

/// The digests of a run's inputs, keyed by their descriptions. Empty if the run kept none.
Json recorded_inputs(const fs::path& run);

/// Returns the first key whose value differs between `recorded` and `digests`, or an empty string.
std::string first_changed(const Json& recorded, const Json& digests);

}  // namespace prefopt
