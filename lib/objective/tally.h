#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "base/json.h"
#include "objective/losses.h"

namespace prefopt {

/// Sums the losses and metrics of micro-batches, so that each is divided once, by the whole step's count. The
/// sums stay on the device, at one address, so that a captured graph can add to them.
class Tally {
 public:
  explicit Tally(at::Device device);

  /// Examples whose weight is 0 are padding, and are left out.
  void add(const Losses& losses, const at::Tensor& weights);
  /// For the ranks to add up, before take().
  [[nodiscard]] const at::Tensor& sums() const { return sums_; }
  /// `loss`, which the weights have already divided, then each metric's mean. Waits for the device, and
  /// starts anew.
  Json take(int64_t examples);

 private:
  std::vector<std::string> names_;
  at::Tensor sums_;  ///< the loss, then the metrics
};

}  // namespace prefopt
