#pragma once

#include <ATen/core/Tensor.h>

namespace prefopt {

/// A ridge regression of the rows' labels on their gradients, which stands for training. Each row is left out
/// of it in turn, in closed form, so none can vouch for itself. The strength of the ridge is the one that
/// predicts best.
struct LeaveOneOut {
  /// `features` is [rows, width], and `labels` is [rows].
  LeaveOneOut(const at::Tensor& features, const at::Tensor& labels);

  /// By how much each row raises the mean squared error of other rows, to first order.
  [[nodiscard]] at::Tensor harm_to(const at::Tensor& other_features, const at::Tensor& other_labels) const;

  at::Tensor predictions;  ///< each row's label, as the other rows predict it

 private:
  /// What the regression leaves unexplained of a value for each row.
  [[nodiscard]] at::Tensor residuals_of(const at::Tensor& values) const;

  at::Tensor features_;
  at::Tensor labels_;
  at::Tensor basis_;  ///< the left singular vectors of the features
  at::Tensor eigenvalues_;
  double ridge_ = 1;
};

}  // namespace prefopt
