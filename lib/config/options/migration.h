#pragma once

#include "config/config.h"

// Format 1 of the resolved config has different defaults. A run saved in that format keeps its settings.
namespace prefopt {

/// Sets the options that format 1 implies and has no key for.
void migrate_format_1(Config& config);

/// Restores format 1's default of each option that `config` leaves unset, if the run `recorded` used it.
void keep_old_defaults(Config& config, const Config& recorded);

}  // namespace prefopt
