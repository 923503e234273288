#pragma once

#include "model/weights/tensor_file.h"

namespace prefopt {

/// Measures how much of the training's update is lost by saving in a narrow type. bf16 has 8 bits of
/// precision, so it cannot hold a change of less than about a five-hundredth of a weight.
class Rounding {
 public:
  explicit Rounding(const StoredType& type) : type_(type) {}

  /// Adds one float32 tensor, with its values after and before training.
  void add(const at::Tensor& trained, const at::Tensor& start);

  /// Notes a tensor whose starting values are unknown. From then on the error counts as large.
  void mark_unknown() { is_known_ = false; }

  /// Whether the rounding error's norm, over all tensors, is above a quarter of the update's norm.
  [[nodiscard]] bool is_large() const { return !is_known_ || error() > 0.25; }
  /// A phrase such as "rounding to bf16 adds an error of 92% of the training's update".
  [[nodiscard]] std::string describe() const;

 private:
  [[nodiscard]] double error() const;

  StoredType type_;
  bool is_known_ = true;
  double update_squares_ = 0;
  double error_squares_ = 0;
};

}  // namespace prefopt
