#pragma once

#include <cstdint>
#include <exception>
#include <limits>
#include <optional>

#include "model/device/gpu.h"

namespace prefopt {

inline constexpr int64_t kUnlimitedBytes = std::numeric_limits<int64_t>::max();

/// Makes LibTorch allocate its large host tensors from an Arena from now on.
void allocate_from_arena();

/// A scoped limit on host memory. An allocation of this thread fails if it would grow the arena beyond
/// `bytes`. Linux itself would grant the allocation, and later kill the process.
class HostMemoryCap {
 public:
  explicit HostMemoryCap(int64_t bytes);
  HostMemoryCap(const HostMemoryCap&) = delete;
  HostMemoryCap& operator=(const HostMemoryCap&) = delete;
  ~HostMemoryCap();

  /// The bytes of this thread's newest living cap, if it has one.
  static std::optional<int64_t> innermost();

 private:
  std::optional<int64_t> outer_;
};

/// Whether an error is a failed allocation, on the host or on a GPU.
bool is_out_of_memory(const std::exception& error);

/// Runs `work`. If it runs out of memory, empties the GPU's cache and returns false. Other errors propagate.
template <class Work>
[[nodiscard]] bool fits_in_memory(const Work& work) {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error)) throw;
  }
  gpu::release_cache();
  return false;
}

/// Repeats `attempt` until it returns true, and calls `shrink` after each failure. Returns false if `shrink`
/// does, which means that the work cannot be made smaller.
template <class Attempt, class Shrink>
[[nodiscard]] bool shrink_to_fit(const Attempt& attempt, const Shrink& shrink) {
  while (!attempt()) {
    if (!shrink()) return false;
  }
  return true;
}

}  // namespace prefopt
