#pragma once

#include <ATen/core/Tensor.h>

#include "base/crypto/keystream.h"
#include "model/ops/kernels.h"

namespace prefopt::ops {

/// Adds Gaussian noise to a flat buffer. Its elements take the keystream's words in order, from `first_block`
/// on.
///
/// Each two words give two uniforms of 53 bits, `u` in (0, 1] and `v` in [0, 1), and so by Box and Muller the
/// two normals `sqrt(-2 ln u)` times `cos 2πv` and `sin 2πv`. All that is in float64, and the sum is rounded
/// once.
void add_noise(Kernels kernels, const at::Tensor& values, const Keystream& stream, uint64_t first_block,
               double deviation);

/// The ChaCha20 keystream of add_noise()'s plain version: int64 [blocks, 16], each a 32-bit word.
at::Tensor plain_keystream(const Keystream& stream, uint64_t first_block, int64_t blocks, at::Device device);

}  // namespace prefopt::ops
