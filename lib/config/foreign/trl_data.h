#pragma once

#include "config/foreign/translation.h"

namespace prefopt::foreign {

/// Imports the data settings of TRL's scripts and of the alignment handbook's recipes.
void convert_trl_data(Translation& translation);

}  // namespace prefopt::foreign
