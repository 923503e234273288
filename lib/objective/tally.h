#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "base/json.h"
#include "objective/losses.h"

namespace prefopt {

/// Sums the losses and metrics of micro-batches, so that each is divided once, by the whole step's count.
class Tally {
 public:
  void add(const Losses& losses);

  [[nodiscard]] double loss(int64_t divisor) const;
  /// `loss`, then each metric's mean over the examples.
  [[nodiscard]] Json means(int64_t divisor) const;

 private:
  std::vector<std::string> names_;
  at::Tensor sums_;  ///< the loss, then the metrics
  int64_t examples_ = 0;
};

}  // namespace prefopt
