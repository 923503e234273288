#pragma once

// CUDA's streams, events and pinned memory, on the host. Pinned memory is the host's pool, and all other
// memory is the device's.
//
// Kernels run at once. A copy runs as late as CUDA allows, which is when a kernel or the host waits for it,
// and until then its target on the host holds NaNs. These throw: a kernel that is given the host's memory, or
// memory of a copy that has not ended; a copy within one pool; and a copy that does not wait for a kernel on
// its memory.

#include <cstddef>
#include <cstdint>
#include <span>

namespace emulator {

struct Stream;
struct Event;

/// The work so far, where each copy and each kernel takes one tick.
struct Ticks {
  int64_t total = 0;
  int64_t elapsed = 0;  ///< with all the overlap that the streams and events allow
};
Ticks ticks();

/// Checks and counts the launch of a kernel. `words` are all that could be pointers among its arguments.
void on_launch(std::span<const uintptr_t> words);

}  // namespace emulator

using cudaStream_t = emulator::Stream*;
using cudaEvent_t = emulator::Event*;
enum cudaError_t : uint8_t { cudaSuccess, cudaErrorMemoryAllocation };
inline constexpr unsigned cudaHostRegisterDefault = 0, cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2,
                          cudaMemcpyDefault = 4;

inline const char* cudaGetErrorString(cudaError_t /*error*/) { return "out of memory"; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned flags);
cudaError_t cudaHostUnregister(void* memory);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, unsigned kind, cudaStream_t stream);
