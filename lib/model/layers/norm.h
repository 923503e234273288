#pragma once

#include "model/layers/context.h"
#include "model/ops/rowwise/rms_norm.h"

namespace prefopt {

/// The residual stream as two terms, which the next norm adds. `branch` may be undefined.
struct Residual {
  at::Tensor stream;
  at::Tensor branch;
};

struct NormSpec {
  double epsilon = 0;
  float offset = 0;  ///< added to the weights
};

/// An RMSNorm. A default-constructed Norm is the identity.
class Norm {
 public:
  Norm() = default;
  Norm(Block& block, const std::string& module, int64_t width, NormSpec spec)
      : Norm(block.add_tensor(module + ".weight", {width}, Parameter::Kind::norm, spec.offset == 0), spec) {}
  Norm(TensorId weight, NormSpec spec) : weight_(weight), spec_(spec), exists_(true) {}
  /// A norm with no weights, which multiplies by the spec's offset.
  Norm(int64_t width, NormSpec spec) : weightless_width_(width), spec_(spec), exists_(true) {}

  [[nodiscard]] bool exists() const { return exists_; }

  /// Adds the two terms, and normalises their sum.
  [[nodiscard]] ops::Normed add_and_apply(const Residual& x, const BlockContext& block) const {
    if (exists_) {
      return ops::add_rms_norm(block.stream.kernels, x.stream, x.branch, weight(block, x.stream).value,
                               spec_.epsilon, spec_.offset);
    }
    const at::Tensor sum = x.branch.defined() ? x.stream.add(x.branch) : x.stream;
    return {sum, sum};
  }
  [[nodiscard]] at::Tensor apply(const at::Tensor& x, const BlockContext& block) const {
    return add_and_apply({x, {}}, block).normed;
  }

  /// Returns the gradient of the norm's input `sum`, plus `d_residual` if that is defined.
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_normed, const at::Tensor& sum,
                                    const BlockContext& block, const at::Tensor& d_residual = {}) const {
    if (!exists_) return d_residual.defined() ? d_normed.add(d_residual) : d_normed;
    return ops::add_rms_norm_backward(block.stream.kernels, d_normed, d_residual, sum, weight(block, sum),
                                      spec_.epsilon, spec_.offset);
  }

  /// Normalises queries or keys in place, and returns a copy of the input. The norm must exist.
  [[nodiscard]] at::Tensor apply_to_heads(const at::Tensor& values, const BlockContext& block) const {
    return ops::head_norm(block.stream.kernels, values, weight(block, values).value, spec_.epsilon,
                          spec_.offset);
  }
  /// Overwrites the gradient of the output of apply_to_heads() with the gradient of its input.
  void backward_through_heads(const at::Tensor& gradient, const at::Tensor& input,
                              const BlockContext& block) const {
    ops::head_norm_backward(block.stream.kernels, gradient, input, weight(block, input), spec_.epsilon,
                            spec_.offset);
  }

 private:
  [[nodiscard]] Weight weight(const BlockContext& block, const at::Tensor& like) const {
    return weightless_width_ > 0 ? Weight{like.new_zeros({weightless_width_}), {}} : block[weight_];
  }

  TensorId weight_{};
  int64_t weightless_width_ = 0;
  NormSpec spec_;
  bool exists_ = false;
};

}  // namespace prefopt
