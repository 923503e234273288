#pragma once

#include <cstddef>
#include <functional>

namespace prefopt {

/// Calls `work` for each index below `count` on up to `threads` threads, and rethrows any exception.
/// Use it in code that runs without LibTorch; kernels use ATen's pool.
void for_each_index(size_t count, int threads, const std::function<void(size_t)>& work);

}  // namespace prefopt
