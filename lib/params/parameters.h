#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "params/layout.h"

namespace prefopt {

/// A float32 buffer of zeros that takes memory only once it is written.
at::Tensor flat_zeros(int64_t size);

/// A weight as an op sees it: its value, and the sink that its gradient is added into in place.
struct Weight {
  at::Tensor value;
  at::Tensor gradient;
};

/// A model's weights and gradients, as two flat float32 buffers with named views.
class Parameters {
 public:
  explicit Parameters(Layout layout);

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] const at::Tensor& values() const { return values_; }
  [[nodiscard]] const at::Tensor& gradients() const { return gradients_; }

  /// Views of one parameter. Undefined tensors if the model has none of that name.
  [[nodiscard]] Weight weight(const std::string& name) const { return joined(name, name); }
  /// Views of the parameters from `first` to `last`, which were added together, as one.
  [[nodiscard]] Weight joined(const std::string& first, const std::string& last) const;

  /// As transformers starts a model: normal matrices, norms at one and biases at zero.
  void randomize(double deviation, uint64_t seed);

 private:
  Layout layout_;
  at::Tensor values_;
  at::Tensor gradients_;
};

}  // namespace prefopt
