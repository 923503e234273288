#pragma once

#include <cstdint>
#include <functional>

namespace prefopt::test {

/// What some work asks of a GPU.
struct Cost {
  int64_t calls =
      0;  ///< the launches of the project's kernels, and LibTorch's outermost calls that do any work
  int64_t waits = 0;  ///< the times that the host waits for the device
  int64_t bytes = 0;  ///< the sizes of the tensors that the calls read and write, GEMMs apart
  int64_t downloaded_bytes = 0;

  Cost operator-(const Cost& other) const {
    return {calls - other.calls, waits - other.waits, bytes - other.bytes,
            downloaded_bytes - other.downloaded_bytes};
  }
};

/// Runs `work` on the emulated GPU path. The project's kernels are counted and not run, so their results are
/// garbage. A call of LibTorch's whose result the host needs, such as `item` or `nonzero`, fails the test.
Cost measure_cost(const std::function<void()>& work);

}  // namespace prefopt::test
