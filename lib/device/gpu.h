#pragma once

#include <cstdint>
#include <functional>
#include <string>

/// All that prefopt asks of the CUDA runtime. gpu_cuda.cpp implements it in a CUDA build, and gpu_absent.cpp
/// otherwise.
namespace prefopt::gpu {

/// Why there is no GPU that this build can use; empty if there is one.
std::string unavailable_reason();

/// Of the visible GPUs; 0 if this build can use none.
int count();

/// Takes one of them. All later work goes to one stream that is not the default one, which cannot be
/// captured.
void start(int index);
std::string name();
/// A cudaStream_t.
void* current_stream();
void synchronize();
/// The same, but not during a capture, and leaving any error for the next call to report.
void settle() noexcept;

/// NVTX ranges, which nest. They do nothing unless a profiler is attached.
void begin_range(const char* name);
void end_range();

/// Gives back the memory that LibTorch keeps for reuse.
void release_cache();
int64_t free_bytes();
/// Makes an allocation fail that would take LibTorch's memory above that.
void limit_bytes(int64_t bytes);
int64_t peak_bytes();

/// Records the device work of `body`, without running it, as a CUDA graph, and returns what replays it. All
/// graphs share one memory pool, so what one leaves there is gone after another's replay.
std::function<void()> capture(const std::function<void()>& body);

}  // namespace prefopt::gpu
