#pragma once

#include <cstdint>

namespace prefopt::ops {

/// The back end that runs an op.
enum class Kernels : uint8_t {
  plain,  ///< ordinary ATen calls, on any device and in any floating type: the op's definition
  cpu,    ///< the vector kernels, which compute in float32; float64 goes through the plain versions
  cuda,   ///< the kernels of cuda/
};

}  // namespace prefopt::ops
