#include "train/optim/optimizer.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "model/ops/update/adamw.h"

namespace prefopt {

Optimizer::Optimizer(const TrainingConfig& training, const Parameters& parameters, ops::Kernels kernels,
                     bool is_private)
    : training_(training),
      parameters_(parameters),
      kernels_(kernels),
      clip_norm_(training.max_grad_norm.value_or(is_private ? 0 : 1)) {
  if (training.optimizer != OptimizerKind::adamw) return;
  first_moments_ = flat_zeros(parameters.partition().shard_size(), parameters.values().options());
  second_moments_ = flat_zeros(parameters.partition().shard_size(), parameters.values().options());
}

int64_t Optimizer::state_bytes(const TrainingConfig& training, at::ScalarType arithmetic,
                               const Partition& partition) {
  const int64_t whole = arithmetic == at::kFloat ? 4 + 4 : 4 + 2;  // the gradients and the working weights
  const int64_t sharded =
      (arithmetic == at::kFloat ? 0 : 4) + (training.optimizer == OptimizerKind::adamw ? 8 : 0);
  return whole * partition.size() + sharded * partition.shard_size();
}

std::vector<std::pair<std::string, at::Tensor>> Optimizer::moments() const {
  if (!first_moments_.defined()) return {};
  return {{"exp_avg", first_moments_}, {"exp_avg_sq", second_moments_}};
}

at::Tensor Optimizer::gradient_norm() const {
  const Partition& partition = parameters_.partition();
  std::vector<at::Tensor> norms;
  for (const Slice& slice : partition.owned(0, partition.size()))
    norms.push_back(ops::gradient_norm(kernels_, partition.view(parameters_.gradients(), slice)));
  return norms.size() == 1 ? norms[0] : at::stack(norms).norm();
}

void Optimizer::step(double learning_rate, double gradient_norm) {
  const auto updates = static_cast<double>(++updates_);
  ops::AdamWStep step{
      // The clipping factor is that of torch.nn.utils.clip_grad_norm_.
      .gradient_scale = clip_norm() > 0 ? std::min(1.0, clip_norm() / (gradient_norm + 1e-6)) : 1.0,
      .weight_scale = 1,
      .beta1 = training_.adam_beta1,
      .beta2 = training_.adam_beta2,
      .step_size = learning_rate / (1 - std::pow(training_.adam_beta1, updates)),
      .root_correction = std::sqrt(1 - std::pow(training_.adam_beta2, updates)),
      .epsilon = training_.adam_epsilon};
  const Partition& partition = parameters_.partition();
  for (const Span& span : parameters_.layout().spans()) {
    step.weight_scale = span.decays ? 1 - learning_rate * training_.weight_decay : 1;
    for (const Slice& slice : partition.owned(span.begin, span.begin + span.size)) {
      const auto part = [&](const at::Tensor& buffer) { return partition.view(buffer, slice); };
      const ops::AdamWState state{part(parameters_.values()), part(parameters_.gradients()),
                                  part(first_moments_), part(second_moments_), part(parameters_.copy())};
      if (state.first.defined()) {
        ops::adamw(kernels_, state, step);
        continue;
      }
      state.weight.mul_(step.weight_scale).sub_(state.gradient, learning_rate * step.gradient_scale);
      state.gradient.zero_();
      if (state.copy.defined()) state.copy.copy_(state.weight);
    }
  }
}

}  // namespace prefopt
