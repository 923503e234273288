#pragma once

#include <cstdint>

namespace prefopt::ops {

/// Which back end an op takes.
enum class Kernels : uint8_t {
  plain,  ///< ordinary ATen calls, in any floating type: the op's definition
  fused,  ///< one pass over contiguous tensors, by a kernel for their device
};

}  // namespace prefopt::ops
