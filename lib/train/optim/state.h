#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "config/choices.h"
#include "model/params/partition.h"
#include "model/weights/tensor_file.h"

namespace prefopt {

/// One array of an optimizer's state.
struct StateKind {
  const char*
      name;  ///< what a checkpoint adds to a parameter's name, after PyTorch's; empty for the master weights
  StoredType type = kFloat32;
  int64_t block_size = 1;  ///< the elements of the weights that share one value

  [[nodiscard]] int64_t bytes(int64_t elements) const {
    return elements / block_size * static_cast<int64_t>(c10::elementSize(type.scalar));
  }
};

inline constexpr StateKind kMasterWeights{""};

/// The arrays that hold an optimizer's moments: the first, the second, and then any scales. SGD has none.
std::vector<StateKind> moments_of(OptimizerKind optimizer);

/// The bytes of the moments of so many elements.
int64_t moment_bytes(OptimizerKind optimizer, int64_t elements);

/// The values of one StateKind, for a rank's shard or for a range of it.
struct StateBuffer {
  StateKind kind;
  at::Tensor values;

  /// The values of `size` elements from `begin` on.
  [[nodiscard]] StateBuffer narrow(int64_t begin, int64_t size) const {
    return {kind, values.narrow(0, begin / kind.block_size, size / kind.block_size)};
  }
};

}  // namespace prefopt
