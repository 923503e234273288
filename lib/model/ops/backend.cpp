#include "model/ops/backend.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/text/unicode.h"
#include "model/device/gpu.h"
#include "model/ops/cpu/runtime.h"
#include "model/ops/linear/matmul.h"

namespace prefopt::ops {
namespace {

/// A GPU's dense TFLOP/s, from NVIDIA's data sheet. The first rating whose name matches counts.
struct Rating {
  std::string_view name;
  double bf16;
  double fp32;
};
constexpr std::array<Rating, 7> kRatings{{
    {"H100 PCIe", 756, 51},
    {"H100 NVL", 835, 60},
    {"H200 NVL", 835, 60},
    {"H100", 989, 67},
    {"H200", 989, 67},
    {"GH200", 989, 67},
    {"A100", 312, 19.5},
}};

}  // namespace

bool Backend::wants_gpu(const TrainingConfig& training) {
  // Under WSL a usable GPU has no device file.
  return training.device ? training.device == Device::cuda
                         : gpu_present() || gpu::unavailable_reason().empty();
}

at::ScalarType Backend::type_for(const TrainingConfig& training, bool on_gpu) {
  return (training.precision ? training.precision == Precision::bf16 : on_gpu) ? at::kBFloat16 : at::kFloat;
}

Backend Backend::choose(const TrainingConfig& training, int local_rank) {
  at::Device device = at::kCPU;
  const bool on_gpu = wants_gpu(training);
  if (on_gpu) {
    // A launcher may show each rank only its own GPU.
    const int index = gpu::count() <= 1 ? 0 : local_rank;
    if (index > 0 && index >= gpu::count())
      throw InputError("this machine has more ranks than its {} GPUs; start one rank for each GPU",
                       gpu::count());
    if (const std::string reason = gpu::unavailable_reason(index); !reason.empty()) {
      throw InputError("{}, but {}; or set training.device=cpu",
                       training.device ? "training.device is cuda" : "this machine has a GPU", reason);
    }
    gpu::start(index);
    device = at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(index));
  }
  const Kernels fused = on_gpu ? Kernels::cuda : Kernels::cpu;
  return {at::TensorOptions(device).dtype(type_for(training, on_gpu)),
          training.fused_kernels ? fused : Kernels::plain, on_gpu};
}

int64_t Backend::usable_bytes() const {
  // NCCL, the kernels' code and CUDA graphs take memory later on, and not through LibTorch's allocator.
  constexpr int64_t kGpuReserve = 1'500'000'000;
  return on_gpu() ? std::max<int64_t>(gpu::free_bytes() - kGpuReserve, 0) : usable_memory_bytes();
}

int64_t Backend::peak_bytes() const { return on_gpu() ? gpu::peak_bytes() : peak_memory_bytes(); }

double Backend::peak_flops() const {
  const std::optional<double> rated = on_gpu() ? rated_flops(gpu::name(), type()) : std::nullopt;
  return rated ? *rated : measure_gemm_rate(options);
}

std::optional<double> rated_flops(const std::string& gpu_name, at::ScalarType type) {
  const std::string words = " " + replace_all(gpu_name, "-", " ") + " ";
  const auto has = [&](std::string_view name) {
    return words.find(fmt::format(" {} ", name)) != std::string::npos;
  };
  if (has("MIG")) return std::nullopt;  // a part of a card
  for (const Rating& rating : kRatings) {
    if (has(rating.name)) return 1e12 * (type == at::kBFloat16 ? rating.bf16 : rating.fp32);
  }
  return std::nullopt;
}

Backend start_single_process(const TrainingConfig& training) {
  cpu::configure(thread_count(training));
  return Backend::choose(training);
}

int thread_count(const TrainingConfig& training, int ranks) {
  if (training.threads) return static_cast<int>(*training.threads);
  const std::string stated = environment("OMP_NUM_THREADS").value_or("");
  int threads = 0;
  std::from_chars(stated.data(), stated.data() + stated.size(), threads);
  return threads > 0 ? std::min(threads, 1024) : std::max(usable_cores() / ranks, 1);
}

}  // namespace prefopt::ops
