#pragma once

#include "config/foreign/translation.h"

namespace prefopt::foreign {

/// The data of TRL's scripts, and of the alignment handbook's recipes for them.
void convert_trl_data(Translation& translation);

}  // namespace prefopt::foreign
