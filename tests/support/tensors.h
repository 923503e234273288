#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/randn.h>

#include "support/files.h"

namespace prefopt::test {

/// Seeded normal values that float32 holds exactly, so that both precisions start from the same input.
class Draws {
 public:
  at::Tensor operator()(at::IntArrayRef shape) { return at::randn(shape, generator_); }

 private:
  at::Generator generator_ = at::detail::createCPUGenerator(1);
};

/// A float64 copy that autograd differentiates by.
inline at::Tensor exact(const at::Tensor& tensor) {
  return tensor.detach().to(at::kDouble, false, true).requires_grad_();
}

/// The largest error, relative to the largest expected value or to 1. A NaN anywhere gives NaN, which no
/// bound admits.
inline double error_of(const at::Tensor& actual, const at::Tensor& expected) {
  REQUIRE(actual.sizes().vec() == expected.sizes().vec());
  return ((actual.to(at::kDouble) - expected).abs().max() / expected.abs().max().clamp_min(1)).item<double>();
}

}  // namespace prefopt::test
