#include "objective/metric_sums.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

namespace prefopt {

MetricSums::MetricSums(at::Device device) {
  constexpr int64_t kMostSums = 32;
  sums_ = at::zeros({kMostSums}, at::TensorOptions(device).dtype(at::kDouble));
}

void MetricSums::add(const Losses& losses, const at::Tensor& weights) {
  names_.clear();
  std::vector<at::Tensor> columns{losses.loss.detach().mul(weights)};
  for (const auto& [name, values] : losses.metrics) {
    names_.push_back(name);
    columns.push_back(values.detach().to(at::kDouble));
  }
  sums_.narrow(0, 0, std::ssize(columns)).add_(at::stack(columns).masked_fill_(weights.eq(0), 0).sum(1));
}

Json MetricSums::take(int64_t examples) {
  const at::Tensor sums = sums_.to(at::kCPU, at::kDouble, false, true);
  sums_.zero_();
  const double* sum = sums.data_ptr<double>();
  Json means{{"loss", *sum}};
  for (const std::string& name : names_) means[name] = *++sum / static_cast<double>(examples);
  return means;
}

}  // namespace prefopt
