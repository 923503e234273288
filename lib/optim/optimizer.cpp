#include "optim/optimizer.h"

#include <algorithm>
#include <cmath>

#include "ops/adamw.h"

namespace prefopt {

Optimizer::Optimizer(const TrainingConfig& training, const Parameters& parameters, ops::Kernels kernels)
    : training_(training), parameters_(parameters), kernels_(kernels) {
  if (training.optimizer != "adamw") return;
  first_moments_ = flat_zeros(parameters.layout().size(), parameters.values().options());
  second_moments_ = flat_zeros(parameters.layout().size(), parameters.values().options());
}

int64_t Optimizer::bytes_per_parameter(const TrainingConfig& training, at::ScalarType arithmetic) {
  return int64_t{sizeof(float)} * (training.optimizer == "adamw" ? 4 : 2) +
         (arithmetic == at::kFloat ? 0 : 2);
}

at::Tensor Optimizer::gradient_norm() const { return ops::gradient_norm(kernels_, parameters_.gradients()); }

void Optimizer::step(double learning_rate, double gradient_norm) {
  const auto updates = static_cast<double>(++updates_);
  ops::AdamWStep step{
      // As torch.nn.utils.clip_grad_norm_ has it.
      .gradient_scale = clip_norm() > 0 ? std::min(1.0, clip_norm() / (gradient_norm + 1e-6)) : 1.0,
      .weight_scale = 1,
      .beta1 = training_.adam_beta1,
      .beta2 = training_.adam_beta2,
      .step_size = learning_rate / (1 - std::pow(training_.adam_beta1, updates)),
      .root_correction = std::sqrt(1 - std::pow(training_.adam_beta2, updates)),
      .epsilon = training_.adam_epsilon};
  for (const Span& span : parameters_.layout().spans()) {
    const auto part = [&](const at::Tensor& flat) {
      return flat.defined() ? flat.narrow(0, span.begin, span.size) : flat;
    };
    const at::Tensor weight = part(parameters_.values());
    const at::Tensor gradient = part(parameters_.gradients());
    step.weight_scale = span.decays ? 1 - learning_rate * training_.weight_decay : 1;
    if (first_moments_.defined()) {
      ops::adamw(kernels_,
                 {weight, gradient, part(first_moments_), part(second_moments_), part(parameters_.copy())},
                 step);
    } else {
      weight.mul_(step.weight_scale).sub_(gradient, learning_rate * step.gradient_scale);
      gradient.zero_();
    }
  }
  if (!first_moments_.defined()) parameters_.refresh_copy();
}

void Optimizer::skip() { parameters_.gradients().zero_(); }

}  // namespace prefopt
