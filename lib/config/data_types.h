#pragma once

#include "config/config.h"
#include "config/value_types.h"

namespace prefopt {

// The structured values of the `data` section.

ValueType<Columns> columns();
/// The type of a source or a list of sources; null is none. A wrong entry in a map throws an InputError.
ValueType<std::vector<Source>> sources();

}  // namespace prefopt
