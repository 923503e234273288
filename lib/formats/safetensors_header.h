#pragma once

#include "base/json.h"
#include "formats/tensor_entry.h"

namespace prefopt {

/// Checks the whole header against the file's size. `metadata`, if given, receives its `__metadata__`.
TensorEntries read_safetensors_header(const File& file, LargeJson* metadata = nullptr);

}  // namespace prefopt
