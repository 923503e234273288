#include "model/ops/cpu/runtime.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <malloc.h>

#include "model/device/memory.h"

namespace prefopt::ops::cpu {

void configure(int threads) {
  at::set_num_threads(threads);
  // Denormals, which gradients of unlikely tokens are full of, are many times slower. The mode is per thread.
  at::parallel_for(0, threads, 1, [](int64_t, int64_t) { at::Context::setFlushDenormal(true); });
  allocate_from_arena();
  // By default each large block, such as the scratch of a GEMM, is mapped, faulted in and unmapped anew.
  ::mallopt(M_MMAP_MAX, 0);
  ::mallopt(M_TRIM_THRESHOLD, -1);
}

}  // namespace prefopt::ops::cpu
