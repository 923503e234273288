#pragma once

// The PTX instructions of a GEMM, which every GPU from sm_80 on has. The emulator implements each of them as
// the PTX manual defines it.

#include "cuda/lanes.cuh"

namespace prefopt::cuda {

/// A lane's share of four 8x8 matrices of bf16: two neighbouring values of each.
using Fragment = Array<uint32_t, 4>;

/// Starts to copy 16 bytes from global to shared memory.
__device__ inline void copy_async(void* to, const void* from) {
#ifdef PREFOPT_EMULATE_CUDA
  emulator::copy_async(static_cast<uint4*>(to), *static_cast<const uint4*>(from));
#else
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(
                   static_cast<uint32_t>(__cvta_generic_to_shared(to))),
               "l"(from)
               : "memory");
#endif
}

/// Makes one group of this thread's copies since the last call.
__device__ inline void commit_copies() {
#ifdef PREFOPT_EMULATE_CUDA
  emulator::commit_copies();
#else
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all of this thread's groups of copies but the latest `kPending`.
template <int kPending>
__device__ void wait_for_copies() {
#ifdef PREFOPT_EMULATE_CUDA
  emulator::wait_for_copies(kPending);
#else
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

/// Loads four 8x8 matrices from shared memory, with `ldmatrix`. Each lane points to one of their 32 rows.
template <bool kTransposes>
__device__ Fragment load_fragment(const Bf16* row) {
  Fragment loaded;
#ifdef PREFOPT_EMULATE_CUDA
  emulator::load_matrices(*reinterpret_cast<const uint4*>(row), kTransposes, loaded.at);
#else
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded[0]), "=r"(loaded[1]), "=r"(loaded[2]), "=r"(loaded[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded[0]), "=r"(loaded[1]), "=r"(loaded[2]), "=r"(loaded[3])
                 : "r"(address));
  }
#endif
  return loaded;
}

/// Adds the product of a 16x16 and a 16x8 matrix to a warp's sums, with `mma`. A lane holds two neighbouring
/// sums of the row `lane / 4`, from the column `2 * (lane % 4)` on, and then the two that lie 8 rows below.
__device__ inline void multiply_add(Fragment a, uint32_t b_upper, uint32_t b_lower, Floats<4>& sums) {
#ifdef PREFOPT_EMULATE_CUDA
  emulator::multiply_add({a[0], a[1], a[2], a[3], b_upper, b_lower}, sums.at);
#else
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_upper), "r"(b_lower));
#endif
}

}  // namespace prefopt::cuda
