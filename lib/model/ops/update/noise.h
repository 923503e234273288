#pragma once

#include <ATen/core/Tensor.h>

#include "base/crypto/keystream.h"
#include "model/ops/kernels.h"

namespace prefopt::ops {

/// Adds Gaussian noise to a flat buffer. The elements use the keystream in order, from `first_block` on.
///
/// Two words give two 53-bit uniforms, `u` in (0, 1] and `v` in [0, 1). Box-Muller turns them into
/// `sqrt(-2 ln u)` times `cos 2πv` and `sin 2πv`. The arithmetic is float64, and the sum is rounded once.
void add_noise(Kernels kernels, const at::Tensor& values, const Keystream& stream, uint64_t first_block,
               double deviation);

/// The ChaCha20 keystream of add_noise()'s plain version: int64 [blocks, 16], each a 32-bit word.
at::Tensor plain_keystream(const Keystream& stream, uint64_t first_block, int64_t blocks, at::Device device);

}  // namespace prefopt::ops
