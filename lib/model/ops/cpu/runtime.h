#pragma once

namespace prefopt::ops::cpu {

/// Sets the process up for training: the thread count, no denormals, and an allocator that reuses large
/// blocks.
void configure(int threads);

}  // namespace prefopt::ops::cpu
