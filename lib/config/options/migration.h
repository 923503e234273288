#pragma once

#include "config/config.h"

// A resolved config of format 1 is from before some defaults changed. Its run keeps the settings that it had.
namespace prefopt {

/// States what format 1 implied without a key for it.
void migrate_format_1(Config& config);

/// Gives each option that `config` leaves at a changed default the old default, if the run `recorded` had
/// that.
void keep_old_defaults(Config& config, const Config& recorded);

}  // namespace prefopt
