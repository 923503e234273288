#pragma once

#include <cstdint>
#include <functional>
#include <string>

/// All that prefopt asks of the CUDA runtime. gpu_cuda.cpp implements it in a CUDA build, and gpu_absent.cpp
/// otherwise.
namespace prefopt::gpu {

/// Why this build cannot use the GPU of that index; empty if it can.
std::string unavailable_reason(int index = 0);

/// The number of visible GPUs; 0 if this build can use none.
int count();

/// Selects a GPU. All later work goes to one side stream, since a CUDA graph cannot capture the default one.
void start(int index);
std::string name();
/// The cudaStream_t that all work goes to.
void* current_stream();
void synchronize();
/// Waits for the stream, unless it is being captured. Leaves any error for the next call to report.
void try_synchronize() noexcept;

/// Opens an NVTX range. Ranges nest, and do nothing unless a profiler is attached.
void begin_range(const char* name);
void end_range();

/// Gives back the memory that LibTorch keeps for reuse.
void release_cache();
int64_t free_bytes();
/// Makes any allocation fail that would take LibTorch's GPU memory above `bytes`.
void limit_bytes(int64_t bytes);
int64_t peak_bytes();

/// Records the device work of `body`, without running it, as a CUDA graph, and returns what replays it. All
/// graphs share one memory pool, so what one leaves there is gone after another's replay.
std::function<void()> capture(const std::function<void()>& body);

/// A function like capture().
using Recorder = std::function<std::function<void()>(const std::function<void()>& body)>;
/// A recorder whose graphs have a pool of their own, and are destroyed with it. Only one may live at a time.
Recorder transient_recorder();

/// Whether cuBLAS must compute each bf16 sum in one piece. It otherwise splits the sums of small GEMMs, so
/// that a row's rounding depends on the number of rows.
void keep_sums_whole(bool is_required);

}  // namespace prefopt::gpu
