#include "train/optim/optimizer.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "model/ops/update/adamw.h"
#include "model/ops/update/dynamic_map.h"

namespace prefopt {

Optimizer::Optimizer(const TrainingConfig& training, const Parameters& parameters, ops::Kernels kernels,
                     bool is_private)
    : training_(training),
      parameters_(parameters),
      kernels_(kernels),
      clip_norm_(training.max_grad_norm.value_or(is_private ? 0 : 1)),
      moment_count_(moments_of(training.optimizer).size()) {
  const Partition& partition = parameters.partition();
  for (const Span& span : parameters.layout().spans()) {
    for (const Slice& slice : partition.owned(span.begin, span.begin + span.size))
      runs_.push_back({slice, span.decays});
  }
  for (const StateKind& kind : moments_of(training.optimizer))
    state_.push_back(
        {kind, parameters.new_shard(partition.shard_size() / kind.block_size, kind.type.scalar)});
  // A checkpoint leaves out the gaps between parameters, which must still hold the code of 0 after a resume.
  if (training.optimizer == OptimizerKind::adamw_8bit) state_[0].values.fill_(ops::kSignedZero);
  if (parameters.copy().defined()) state_.push_back({kMasterWeights, parameters.values()});
  if (const at::Device device = parameters.gradients().device();
      partition.sharding().offloads && !state_.empty())
    offloader_.emplace(state_, partition.shard_size(), device,
                       device.is_cuda() || kernels == ops::Kernels::cuda);
}

int64_t Optimizer::state_bytes(OptimizerKind optimizer, at::ScalarType arithmetic, int64_t elements) {
  return moment_bytes(optimizer, elements) + (arithmetic == at::kFloat ? 0 : kMasterWeights.bytes(elements));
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
  const ops::AdamWStep step{
      // The clipping factor is that of torch.nn.utils.clip_grad_norm_.
      .gradient_scale = clip_norm() > 0 ? std::min(1.0, clip_norm() / (gradient_norm + 1e-6)) : 1.0,
      .weight_scale = 1,
      .beta1 = training_.adam_beta1,
      .beta2 = training_.adam_beta2,
      .step_size = learning_rate / (1 - std::pow(training_.adam_beta1, updates)),
      .root_correction = std::sqrt(1 - std::pow(training_.adam_beta2, updates)),
      .epsilon = training_.adam_epsilon};
  const auto update_range = [&](int64_t begin, int64_t size, std::span<const StateBuffer> state) {
    update(begin, size, state, step, learning_rate);
  };
  if (offloader_) {
    offloader_->pass(update_range);
  } else {
    update_range(0, parameters_.partition().shard_size(), state_);
  }
}

void Optimizer::update(int64_t begin, int64_t size, std::span<const StateBuffer> state, ops::AdamWStep step,
                       double learning_rate) const {
  const auto first_run = std::ranges::partition_point(
      runs_, [&](const Run& run) { return run.slice.own + run.slice.size <= begin; });
  for (auto run = first_run; run != runs_.end() && run->slice.own < begin + size; ++run) {
    const int64_t own = std::max(run->slice.own, begin);
    const Slice slice{run->slice.begin + own - run->slice.own,
                      std::min(run->slice.own + run->slice.size, begin + size) - own, own};
    const auto part = [&](const at::Tensor& buffer) { return parameters_.partition().view(buffer, slice); };
    const auto of_state = [&](size_t index) { return state[index].narrow(own - begin, slice.size).values; };
    const auto moment = [&](size_t index) { return index < moment_count_ ? of_state(index) : at::Tensor(); };
    const ops::AdamWState range{
        .weight = parameters_.copy().defined() ? of_state(moment_count_) : part(parameters_.values()),
        .gradient = part(parameters_.gradients()),
        .first = moment(0),
        .second = moment(1),
        .copy = part(parameters_.copy()),
        .first_absmax = moment(2),
        .second_absmax = moment(3)};
    step.weight_scale = run->decays ? 1 - learning_rate * training_.weight_decay : 1;
    if (range.first.defined()) {
      ops::adamw(kernels_, range, step);
      continue;
    }
    range.weight.mul_(step.weight_scale).sub_(range.gradient, learning_rate * step.gradient_scale);
    range.gradient.zero_();
    if (range.copy.defined()) range.copy.copy_(range.weight);
  }
}

}  // namespace prefopt
