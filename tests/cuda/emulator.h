#pragma once

// As much of CUDA as the kernels in cuda/ use, on the host. A block's threads are fibers that run one at a
// time, each until its next barrier or shuffle, so a missing barrier gives a wrong result in one order of
// threads or the other. It cannot show speed. emulated_streams.h has the streams that copy.

#include <c10/util/BFloat16.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <typeinfo>

#include "cuda/emulated_streams.h"

struct alignas(16) [[gnu::may_alias]] uint4 {
  uint32_t x, y, z, w;
};

namespace emulator {

struct Index {
  unsigned x;
};

/// One argument of a launch.
struct Argument {
  const std::type_info* type;
  std::span<const std::byte> bytes;
};

struct Settings {
  bool reversed = false;        ///< runs blocks and threads from last to first
  unsigned most_blocks = ~0U;   ///< a smaller grid than asked for makes kernels stride
  void* last_stream = nullptr;  ///< of the latest launch
  int compute_capability = 8;
  size_t most_pinned_bytes = SIZE_MAX;  ///< of one range
                                        /// If this is set, it hears of each launch, and no kernel runs.
  void (*observer)(std::span<const Argument>) = nullptr;
};

Settings& settings();
/// Throws if the threads of a block do not all reach the same barriers.
void run(unsigned blocks, unsigned threads, void* stream, std::initializer_list<Argument> arguments,
         const std::function<void()>& kernel);
void wait_for_block();
/// Offers `bits` to the warp, and returns those of the lane at `distance`, by exclusive or.
uint64_t exchange_in_warp(uint64_t bits, int distance);
/// Blocks run one after the other, so one that waits for another would wait for ever. This ends the process.
[[noreturn]] void wait_for_other_block();

// The instructions of cuda/tensor_cores.cuh. A copy arrives only when it is waited for, and until then its
// target holds NaNs.
void copy_async(uint4* to, uint4 value);
void commit_copies();
void wait_for_copies(size_t pending);
void load_matrices(uint4 row, bool transposes, uint32_t* fragment);
/// `factors` has the lane's four registers of the left matrix, and its two of the right one.
void multiply_add(const std::array<uint32_t, 6>& factors, float* sums);

}  // namespace emulator

extern emulator::Index threadIdx;
extern emulator::Index blockIdx;
extern emulator::Index gridDim;

#define __global__
#define __device__
#define __host__
#define __shared__ static
#define __launch_bounds__(threads, blocks)

using __nv_bfloat16 = c10::BFloat16;  // Both round to the nearest even value.

inline float __frcp_rn(float x) { return 1 / x; }
inline float __fdividef(float x, float y) { return x / y; }
#define __expf expf  // The C library declares this name, and does not define it.
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }
inline int atomicAdd(int* counter, int added) { return (*counter += added) - added; }
inline void __threadfence() {}
inline void __nanosleep(unsigned /*nanoseconds*/) { emulator::wait_for_other_block(); }
inline float rsqrtf(float x) noexcept { return 1 / std::sqrt(x); }
inline void sincospi(double x, double* sine, double* cosine) { sincos(M_PI * x, sine, cosine); }
inline void __syncthreads() { emulator::wait_for_block(); }

template <class Value>
Value __shfl_xor_sync(unsigned /*whole_warp*/, Value value, int distance) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulator::exchange_in_warp(bits, distance);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
