#include "train/audit/leave_one_out.h"

#include <ATen/ATen.h>

#include <cmath>

namespace prefopt {

LeaveOneOut::LeaveOneOut(const at::Tensor& features, const at::Tensor& labels)
    : features_(features), labels_(labels) {
  const bool has_few_rows = features.size(0) <= features.size(1);
  const auto [values, vectors] =
      at::linalg_eigh(has_few_rows ? features.mm(features.t()) : features.t().mm(features));
  eigenvalues_ = values.clamp_min(1e-6);
  basis_ = has_few_rows ? vectors : features.mm(vectors).div_(eigenvalues_.sqrt());
  const at::Tensor squares = basis_.square();
  // The features have a length of 1, so the ridge is tried around that.
  double least = INFINITY, best = 1;
  for (int power = -2; power <= 10; ++power) {
    ridge_ = std::exp2(power);
    const at::Tensor leverages = squares.mv(eigenvalues_.div(eigenvalues_.add(ridge_)));
    const at::Tensor errors = residuals_of(labels).div(leverages.neg().add(1));
    if (const auto error = errors.square().mean().item<double>(); error < least) {
      std::tie(least, best) = std::pair(error, ridge_);
      predictions = labels.sub(errors);
    }
  }
  ridge_ = best;
}

at::Tensor LeaveOneOut::residuals_of(const at::Tensor& values) const {
  return values.sub(basis_.mv(basis_.t().mv(values).mul(eigenvalues_).div(eigenvalues_.add(ridge_))));
}

at::Tensor LeaveOneOut::harm_to(const at::Tensor& other_features, const at::Tensor& other_labels) const {
  const at::Tensor weights = features_.t().mv(residuals_of(labels_)).div(ridge_);
  const at::Tensor slope = other_features.t()
                               .mv(other_features.mv(weights).sub(other_labels))
                               .mul(2.0 / static_cast<double>(other_labels.size(0)));
  return residuals_of(features_.mv(slope)).div(ridge_).mul(labels_.sub(predictions));
}

}  // namespace prefopt
