#pragma once

#include <cstdint>
#include <functional>
#include <string>

/// The interface to the CUDA runtime. gpu_cuda.cpp implements it, or gpu_absent.cpp in a build without CUDA.
namespace prefopt::gpu {

/// Returns the reason why this build cannot use the GPU of that index, or an empty string if it can.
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
/// Whether the GPU has no memory of its own, as on DGX Spark.
bool shares_host_memory();
int64_t free_bytes();
/// Makes any allocation fail that would take LibTorch's GPU memory above `bytes`.
void limit_bytes(int64_t bytes);
int64_t peak_bytes();
/// Gives back the cache, and lowers peak_bytes() to what is left.
void reset_peak();

/// Records the device work of `body` as a CUDA graph, without running it. Returns a function that replays it.
/// All graphs share one memory pool, so a replay overwrites what other graphs left there.
std::function<void()> capture(const std::function<void()>& body);

/// A function like capture().
using Recorder = std::function<std::function<void()>(const std::function<void()>& body)>;
/// A recorder whose graphs have a pool of their own, and are destroyed with it. Only one may live at a time.
Recorder transient_recorder();

/// Sets whether cuBLAS must compute each bf16 sum in one piece. By default it splits the sums of small GEMMs
/// (split-K), so that a row's rounding depends on the number of rows.
void forbid_split_k(bool is_forbidden);

}  // namespace prefopt::gpu
