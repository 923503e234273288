#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "base/json/json.h"
#include "train/objective/losses.h"

namespace prefopt {

/// Sums the losses and metrics of micro-batches, so that each is divided once, by the whole step's count. The
/// sums stay on the device, at one address, so that a captured graph can add to them.
class MetricSums {
 public:
  explicit MetricSums(at::Device device);

  /// Adds a micro-batch. Examples whose weight is 0 are padding, and are left out.
  void add(const Losses& losses, const at::Tensor& weights);
  /// The sums on the device, for the ranks to all-reduce before take().
  [[nodiscard]] const at::Tensor& sums() const { return sums_; }
  /// Returns `loss`, which the weights have already divided, and each metric's mean over the examples that it
  /// applies to, if there were any. Waits for the device, and resets the sums.
  Json take();

 private:
  std::vector<std::string> names_;
  at::Tensor sums_;  ///< the loss, and then each metric's sum and count
};

}  // namespace prefopt
