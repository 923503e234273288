#pragma once

#include "base/files.h"
#include "formats/tensor_entry.h"

namespace prefopt {

/// Checks the whole header against the file's size.
TensorEntries read_safetensors_header(const File& file);

}  // namespace prefopt
