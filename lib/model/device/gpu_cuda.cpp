#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <deque>

#include "base/os/machine.h"
#include "model/device/gpu.h"

namespace prefopt::gpu {
namespace {

/// CUDA graphs that share a memory pool. Destroying one frees the cuBLAS workspace of the stream that it was
/// captured on, which the others still use. So they end together.
struct GraphSet {
  std::function<void()> record(const std::function<void()>& body) {
    at::cuda::CUDAGraph& graph = graphs.emplace_back();
    graph.capture_begin(pool);
    try {
      body();
    } catch (...) {
      graph.capture_end();  // A stream that is left capturing could run nothing more.
      throw;
    }
    graph.capture_end();
    return [&graph] { graph.replay(); };
  }

  std::deque<at::cuda::CUDAGraph> graphs;
  c10::MempoolId_t pool = at::cuda::graph_pool_handle();
};

}  // namespace

std::string unavailable_reason(int index) {
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  cudaDeviceProp properties{};
  if (error == cudaSuccess) error = cudaGetDeviceProperties(&properties, index);
  if (error != cudaSuccess) {
    return fmt::format("CUDA {} finds no usable GPU ({}); check nvidia-smi and CUDA_VISIBLE_DEVICES",
                       CUDART_VERSION / 1000, cudaGetErrorString(error));
  }
  if (properties.major >= 8) return "";
  return fmt::format(
      "GPU {} ({}) has compute capability {}.{}, and prefopt needs 8.0 or later; list only newer GPUs in "
      "CUDA_VISIBLE_DEVICES",
      index, properties.name, properties.major, properties.minor);
}

int count() { return unavailable_reason().empty() ? c10::cuda::device_count() : 0; }

void start(int index) {
  // By default cuBLAS may sum parts of a bf16 product in bf16, and some images switch TF32 on.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowTF32CuBLAS(false);
  // Every micro-batch has another length, which would leave fixed segments full of gaps.
  if (!environment("PYTORCH_ALLOC_CONF") && !environment("PYTORCH_CUDA_ALLOC_CONF"))
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
  const auto device = static_cast<c10::DeviceIndex>(index);
  c10::cuda::set_device(device);
  static const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool(false, device);
  c10::cuda::setCurrentCUDAStream(stream);
}

std::string name() { return at::cuda::getCurrentDeviceProperties()->name; }

void* current_stream() { return c10::cuda::getCurrentCUDAStream().stream(); }

void synchronize() { c10::cuda::getCurrentCUDAStream().synchronize(); }

void try_synchronize() noexcept {
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream().stream();
  cudaStreamCaptureStatus status{};
  if (cudaStreamIsCapturing(stream, &status) == cudaSuccess && status == cudaStreamCaptureStatusNone)
    cudaStreamSynchronize(stream);
}

void begin_range(const char* name) { nvtxRangePushA(name); }

void end_range() { nvtxRangePop(); }

void release_cache() { c10::cuda::CUDACachingAllocator::emptyCache(); }

bool shares_host_memory() { return at::cuda::getCurrentDeviceProperties()->integrated != 0; }

int64_t free_bytes() {
  release_cache();
  size_t free = 0;
  size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  // In memory that is shared with the host, CUDA counts the page cache as used.
  return shares_host_memory() ? available_memory_bytes() : static_cast<int64_t>(free);
}

void limit_bytes(int64_t bytes) {
  const auto total = static_cast<double>(at::cuda::getCurrentDeviceProperties()->totalGlobalMem);
  c10::cuda::CUDACachingAllocator::setMemoryFraction(std::min(static_cast<double>(bytes) / total, 1.0),
                                                     c10::cuda::current_device());
}

int64_t peak_bytes() {
  return c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device()).reserved_bytes[0].peak;
}

void reset_peak() {
  if (!c10::cuda::CUDACachingAllocator::get()->initialized()) return;
  release_cache();
  c10::cuda::CUDACachingAllocator::resetPeakStats(c10::cuda::current_device());
}

std::function<void()> capture(const std::function<void()>& body) {
  static GraphSet& lasting = *new GraphSet;
  synchronize();
  release_cache();  // The pool cannot reuse what the warm-up left cached.
  return lasting.record(body);
}

Recorder transient_recorder() {
  release_cache();
  const std::shared_ptr<GraphSet> set(new GraphSet, [](GraphSet* ended) {
    try_synchronize();
    delete ended;
  });
  return [set](const std::function<void()>& body) {
    // These graphs have their own capture stream, so that destroying them frees no other graph's workspace.
    static const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool();
    const c10::cuda::CUDAStreamGuard guard(stream);
    return set->record(body);
  };
}

void forbid_split_k(bool is_forbidden) {
  // Only cuBLASLt has this switch, and LibTorch warns that choosing cuBLASLt is experimental.
  struct : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  at::globalContext().setBlasPreferredBackend(is_forbidden ? at::BlasBackend::Cublaslt
                                                           : at::BlasBackend::Cublas);
  at::globalContext().setAllowBF16ReductionCuBLAS(false, !is_forbidden);
}

}  // namespace prefopt::gpu
