#pragma once

#include "config/import/translation.h"

namespace prefopt::foreign {

/// Imports the data settings of TRL's scripts and of the alignment handbook's recipes.
void convert_trl_data(Translation& translation);

/// The sources of one entry of `datasets`, or of the handbook's `dataset_mixture`, whose keys differ.
std::vector<Source> sources_of(Translation& translation, const YAML::Node& entry);

}  // namespace prefopt::foreign
