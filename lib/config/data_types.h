#pragma once

#include "config/config.h"
#include "config/value_types.h"

namespace prefopt {

// The structured values of the `data` section.

ValueType<Columns> columns();
/// One source or a list of them; null is none. Throws an InputError for a map with a wrong entry.
ValueType<std::vector<Source>> sources();

}  // namespace prefopt
