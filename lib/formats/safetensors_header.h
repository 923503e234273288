#pragma once

#include "base/json/json.h"
#include "formats/tensor_entry.h"

namespace prefopt {

/// Reads the header and checks it against the file's size. `metadata`, if given, receives `__metadata__`.
TensorEntries read_safetensors_header(const File& file, LargeJson* metadata = nullptr);

}  // namespace prefopt
