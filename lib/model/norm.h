#pragma once

#include "model/spec.h"
#include "ops/rms_norm.h"

namespace prefopt {

/// One of a model's RMSNorms. Where the model has none of that name, it lets its input through.
class Norm {
 public:
  Norm() = default;
  Norm(const ModelSpec& spec, const Parameters& parameters, const std::string& module, ops::Kernels kernels)
      : kernels_(kernels),
        weight_(parameters.weight(module + ".weight")),
        epsilon_(spec.norm_epsilon),
        offset_(spec.norm_offset) {}

  [[nodiscard]] bool exists() const { return weight_.value.defined(); }

  /// As ops::add_rms_norm.
  [[nodiscard]] ops::Normed add_and_apply(const at::Tensor& x, const at::Tensor& branch) const {
    if (exists()) return ops::add_rms_norm(kernels_, x, branch, weight_.value, epsilon_, offset_);
    const at::Tensor sum = branch.defined() ? x.add(branch) : x;
    return {sum, sum};
  }
  [[nodiscard]] at::Tensor apply(const at::Tensor& x) const { return add_and_apply(x, {}).normed; }

  /// As ops::add_rms_norm_backward.
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_normed, const at::Tensor& sum,
                                    const at::Tensor& d_residual = {}) const {
    if (exists())
      return ops::add_rms_norm_backward(kernels_, d_normed, d_residual, sum, weight_, epsilon_, offset_);
    return d_residual.defined() ? d_normed.add(d_residual) : d_normed;
  }

  /// As ops::head_norm and its backward. The norm must exist.
  [[nodiscard]] at::Tensor apply_to_heads(const at::Tensor& values) const {
    return ops::head_norm(kernels_, values, weight_.value, epsilon_, offset_);
  }
  void backward_through_heads(const at::Tensor& gradient, const at::Tensor& input) const {
    ops::head_norm_backward(kernels_, gradient, input, weight_, epsilon_, offset_);
  }

 private:
  ops::Kernels kernels_{};
  Weight weight_;
  double epsilon_ = 0;
  float offset_ = 0;
};

}  // namespace prefopt
