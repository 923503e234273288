#pragma once

#include <c10/core/TensorOptions.h>

#include <optional>
#include <string>

#include "config/config.h"
#include "model/ops/kernels.h"

namespace prefopt::ops {

/// Where and how a run computes.
struct Backend {
  at::TensorOptions options = at::kFloat;  ///< the device, and the type of activations
  Kernels kernels = Kernels::cpu;
  bool packed_attention = false;  ///< whether a stream is one varlen attention call, which needs a GPU

  /// Resolves `device`, `precision` and `fused_kernels`, and starts the rank's GPU. Refuses a device that
  /// cannot be used.
  static Backend choose(const TrainingConfig& training, int local_rank = 0);
  /// Whether choose() would use a GPU, or fail because none is usable.
  static bool wants_gpu(const TrainingConfig& training);
  /// Returns the type for `training.precision`, with `auto` decided.
  static at::ScalarType type_for(const TrainingConfig& training, bool on_gpu);

  [[nodiscard]] bool on_gpu() const { return options.device().is_cuda(); }
  [[nodiscard]] at::ScalarType type() const { return options.dtype().toScalarType(); }
  [[nodiscard]] Precision precision() const {
    return type() == at::kBFloat16 ? Precision::bf16 : Precision::fp32;
  }

  /// The bytes of the device's memory that a run may use.
  [[nodiscard]] int64_t usable_bytes() const;
  [[nodiscard]] int64_t peak_bytes() const;
  /// The peak FLOP/s that MFU is measured against: a known GPU's rating, or else a timed GEMM's rate.
  [[nodiscard]] double peak_flops() const;
};

/// The peak operations per second on a GPU's data sheet, or nothing for an unknown GPU.
std::optional<double> rated_flops(const std::string& gpu_name, at::ScalarType type);

/// Returns `training.threads`, with `auto` decided for `ranks` ranks that share the same cores.
int thread_count(const TrainingConfig& training, int ranks = 1);

/// Sets up the threads and the device of a process that works alone.
Backend start_single_process(const TrainingConfig& training);

}  // namespace prefopt::ops
