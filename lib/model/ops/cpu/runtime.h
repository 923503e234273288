#pragma once

namespace prefopt::ops::cpu {

/// Sets the thread count, flushes denormals to zero, and installs an allocator that reuses large blocks.
void configure(int threads);

}  // namespace prefopt::ops::cpu
