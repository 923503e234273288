#pragma once

#include <functional>
#include <string_view>

#include "formats/tensor_entry.h"

namespace prefopt {

struct ByteRange {
  int64_t begin;
  int64_t size;
};

inline constexpr size_t kMaxPickleBytes = size_t{16} << 20;

/// Reads the pickle that `torch.save` writes for a state dict. Nothing is executed: the few callables that
/// such a file names are interpreted here, and any other is refused. `locate` finds a storage by its key.
TensorEntries read_pickled_tensors(std::string_view pickle,
                                   const std::function<ByteRange(const std::string&)>& locate);

}  // namespace prefopt
