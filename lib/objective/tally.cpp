#include "objective/tally.h"

#include <ATen/ops/stack.h>

namespace prefopt {

void Tally::add(const Losses& losses) {
  names_.clear();
  std::vector<at::Tensor> columns{losses.loss.detach()};
  for (const auto& [name, values] : losses.metrics) {
    names_.push_back(name);
    columns.push_back(values.detach().to(at::kDouble));
  }
  const at::Tensor sums = at::stack(columns).sum(1);
  sums_ = sums_.defined() ? sums_.add(sums) : sums;
  examples_ += losses.loss.size(0);
}

double Tally::loss(int64_t divisor) const { return sums_[0].item<double>() / static_cast<double>(divisor); }

Json Tally::means(int64_t divisor) const {
  Json means{{"loss", loss(divisor)}};
  for (int64_t index = 0; const std::string& name : names_) {
    means[name] = sums_[++index].item<double>() / static_cast<double>(examples_);
  }
  return means;
}

}  // namespace prefopt
