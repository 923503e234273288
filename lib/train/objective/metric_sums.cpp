#include "train/objective/metric_sums.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

namespace prefopt {

MetricSums::MetricSums(at::Device device) {
  constexpr int64_t kMostSums = 64;
  sums_ = at::zeros({kMostSums}, at::TensorOptions(device).dtype(at::kDouble));
}

void MetricSums::add(const Losses& losses, const at::Tensor& weights) {
  names_.clear();
  std::vector<at::Tensor> columns{losses.loss.detach().mul(weights)};
  const at::Tensor ones = weights.new_ones(weights.sizes());
  for (const auto& [name, values, applies, counts] : losses.metrics) {
    names_.push_back(name);
    const at::Tensor each = values.detach().to(at::kDouble);
    columns.push_back(applies.defined() ? each.where(applies, 0) : each);
    columns.push_back(applies.defined() ? applies.to(at::kDouble) : counts.defined() ? counts : ones);
  }
  sums_.narrow(0, 0, std::ssize(columns)).add_(at::stack(columns).masked_fill_(weights.eq(0), 0).sum(1));
}

Json MetricSums::take() {
  const at::Tensor sums = sums_.to(at::kCPU, at::kDouble, false, true);
  sums_.zero_();
  const double* sum = sums.data_ptr<double>();
  Json means{{"loss", *sum}};
  for (const std::string& name : names_) {
    const double total = *++sum;
    if (const double count = *++sum; count > 0) means[name] = total / count;
  }
  return means;
}

}  // namespace prefopt
