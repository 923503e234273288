#pragma once

#include <cstdint>

namespace prefopt::ops {

/// Which back end an op takes.
enum class Kernels : uint8_t {
  plain,  ///< ordinary ATen calls, on any device and in any floating type: the op's definition
  cpu,    ///< the vector kernels, which are float32; bf16 goes through the plain versions
  cuda,   ///< the kernels of cuda/
};

}  // namespace prefopt::ops
