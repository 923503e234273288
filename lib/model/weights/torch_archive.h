#pragma once

#include "base/os/files.h"
#include "formats/tensor_entry.h"

namespace prefopt {

/// Lists the tensors in the zip archive that `torch.save` writes, without running its pickle.
TensorEntries read_torch_archive(const File& file);

}  // namespace prefopt
