#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "model/ops/backend.h"

namespace prefopt::selftest {

/// Seeded inputs for one backend. All values are exact in bf16, so every backend gets the same numbers.
class Inputs {
 public:
  explicit Inputs(const ops::Backend& backend);

  /// A random tensor in the compute type.
  at::Tensor stored(at::IntArrayRef shape) { return floats(shape).to(backend.type()); }
  at::Tensor floats(at::IntArrayRef shape);

  ops::Backend backend;
  bool is_oracle = false;  ///< whether these are the inputs of the plain version that is the reference
  bool is_timed = false;   ///< whether the inputs are only for timing, and so are drawn on the device

 private:
  at::Generator generator_;
};

/// Work that is ready to run, any number of times.
struct Trial {
  std::function<std::vector<at::Tensor>()> run;
  /// The minimum memory traffic, in arrays of rows x width; 0 if the work is not memory-bound.
  double stored_arrays = 0;
  double float_arrays = 0;
};

struct Check {
  std::string name;
  std::function<Trial(Inputs& inputs, int64_t rows, int64_t width)> prepare;
  /// The largest relative error that passes in bf16. One rounding is up to 2^-9.
  double bf16_limit = 1e-2;
  const char* advice = nullptr;  ///< a setting that avoids a failure, where the plain kernels would not
};

std::vector<Check> kernel_checks();
/// The checks that only some runs need: for `training.optimizer: adamw_8bit`, and for offloading.
Check eight_bit_check();
Check offload_check();
/// The checks of distillation.
std::vector<Check> divergence_checks();
/// The checks of attention, and of two steps of a small model through padded CUDA graphs.
std::vector<Check> stream_checks(bool compile);
/// The checks of sampling, and of decoding a small model through its KV cache.
std::vector<Check> decoding_checks();
Check recurrent_decoding_check();
Check sink_decoding_check();
/// The checks that only some models need: for quantised weights, gated DeltaNet and experts.
std::vector<Check> quantization_checks();
std::vector<Check> recurrence_checks();
std::vector<Check> expert_checks();
/// A check of attention on sequences that span several of the kernel's blocks, whatever size it is asked for.
/// Each head width has a kernel of its own.
Check long_attention_check(int64_t head_width, int64_t group_size, bool slides);

}  // namespace prefopt::selftest
