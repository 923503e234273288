#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace prefopt::selftest {

/// Seeded inputs for one back end. All are values that bf16 holds, so every back end starts from the same
/// numbers.
class Inputs {
 public:
  explicit Inputs(const ops::Backend& backend);

  /// In the type of the arithmetic.
  at::Tensor stored(at::IntArrayRef shape) { return floats(shape).to(backend.type()); }
  at::Tensor floats(at::IntArrayRef shape);

  ops::Backend backend;
  bool is_oracle = false;  ///< whether this is the plain path that the other is compared with
  bool is_timed = false;   ///< then the values are compared with nothing, and are drawn on the device

 private:
  at::Generator generator_;
};

/// Work that is ready to run, any number of times.
struct Trial {
  std::function<std::vector<at::Tensor>()> run;
  /// The least that it must read and write, in arrays of rows x width; none if it is not bound by memory.
  double stored_arrays = 0;
  double float_arrays = 0;
};

struct Check {
  std::string name;
  std::function<Trial(Inputs& inputs, int64_t rows, int64_t width)> prepare;
  /// In bf16, of the distance between two results, relative to their size. One rounding is up to 2^-9.
  double bf16_limit = 1e-2;
};

std::vector<Check> kernel_checks();
/// Attention, and two steps of a small model through padded plans.
std::vector<Check> stream_checks(bool compile);
/// On sequences of several of the kernel's blocks, whatever size it is asked for. Each width of head has a
/// kernel of its own.
Check long_attention_check(int64_t head_width, int64_t group_size, bool slides);

}  // namespace prefopt::selftest
