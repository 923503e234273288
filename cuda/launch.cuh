#pragma once

// The launch of a kernel. The tests compile the same kernels for the host, with an emulator in place of the
// runtime. So kernels use no library of their own, no inline PTX but that of tensor_cores.cuh, and only
// one-dimensional grids and blocks.
#ifdef PREFOPT_EMULATE_CUDA
#include "cuda/emulator.h"
#define PREFOPT_UNROLL
#define PREFOPT_ROLLED
#else
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#define PREFOPT_UNROLL _Pragma("unroll")
#define PREFOPT_ROLLED _Pragma("unroll 1")
#endif

#include <algorithm>
#include <cstdint>
#include <new>
#include <stdexcept>
#include <string>

#include "base/arithmetic.h"
#include "cuda/kernels.h"

namespace prefopt::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xFFFF'FFFF;
inline constexpr int kThreads = 256;  ///< the threads of every block
/// The blocks that must fit a multiprocessor together. By default the compiler spills registers to fit eight.
inline constexpr int kResidentBlocks = 2;
/// The largest grid, which fills any GPU several times over. Kernels stride over what it does not cover.
inline constexpr int64_t kMostBlocks = 65'536;
/// A block's share of a flat buffer: a few packs for each thread.
inline constexpr int64_t kBlockElements = int64_t{16} * kThreads;

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, void* stream, Arguments... arguments) {
  if (blocks == 0) return;
  const auto grid = static_cast<unsigned>(std::min(blocks, kMostBlocks));
#ifdef PREFOPT_EMULATE_CUDA
  emulator::run(grid, kThreads, stream, {{&typeid(Arguments), std::as_bytes(std::span(&arguments, 1))}...},
                [&] { kernel(static_cast<Parameters>(arguments)...); });
#else
  kernel<<<grid, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(static_cast<Parameters>(arguments)...);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    // A kernel is loaded at its first launch, which takes memory.
    if (error == cudaErrorMemoryAllocation) throw std::bad_alloc();
    throw std::runtime_error(std::string("a CUDA kernel did not start: ") + cudaGetErrorString(error));
  }
#endif
}

/// Starts whichever instance of a kernel is for the context's type.
template <class Fp32, class Bf16, class... Arguments>
void launch(Context context, Fp32 for_fp32, Bf16 for_bf16, int64_t blocks, Arguments... arguments) {
  if (context.type == Type::fp32) {
    launch(for_fp32, blocks, context.stream, arguments...);
  } else {
    launch(for_bf16, blocks, context.stream, arguments...);
  }
}

}  // namespace prefopt::cuda
