#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "base/arithmetic.h"
#include "config/options/config_file.h"
#include "model/ops/update/adamw.h"
#include "model/ops/update/dynamic_map.h"
#include "train/optim/optimizer.h"
#include "train/selftest/checks.h"

namespace prefopt::selftest {
namespace {

Trial adamw_8bit(Inputs& in, int64_t rows, int64_t width) {
  const int64_t blocks = divide_up(rows * width, ops::kMomentBlock), size = blocks * ops::kMomentBlock;
  const bool mixed = in.backend.type() != at::kFloat;
  const auto codes = [&](int64_t stride) {
    return at::arange(size, in.backend.options.dtype(at::kLong)).mul_(stride).remainder_(256).to(at::kByte);
  };
  const ops::AdamWState state{in.floats({size}),
                              in.floats({size}),
                              codes(37),
                              codes(101),
                              mixed ? at::empty({size}, in.backend.options) : at::Tensor(),
                              in.floats({blocks}).abs(),
                              in.floats({blocks}).abs()};
  const auto update = [kernels = in.backend.kernels, state] {
    ops::adamw(kernels, state, {0.5, 0.7, 0.9, 0.99, 2, 0.9, 0.01});
  };
  return {[=, is_timed = in.is_timed] {
            if (is_timed) {
              update();
              return std::vector<at::Tensor>();
            }
            const auto first = [&] { return ops::decode_moment(state.first, state.first_absmax, true); };
            const auto second = [&] { return ops::decode_moment(state.second, state.second_absmax, false); };
            const at::Tensor exact_first = first().mul(0.9).add(state.gradient, 0.1 * 0.5);
            const at::Tensor exact_second = second().mul(0.99).add(state.gradient.square(), 0.01 * 0.25);
            update();
            // Half-way between two codes either may be taken, so the rounding's size is compared, and not the
            // code.
            return std::vector{state.weight,
                               state.gradient,
                               mixed ? state.copy : state.weight,
                               state.first_absmax,
                               state.second_absmax,
                               first().sub(exact_first).abs().add(0.1),
                               second().sub(exact_second).abs().add(0.1)};
          },
          mixed ? 1.0 : 0.0, 5};
}

/// Three steps on random gradients, whose state is offloaded unless they are the oracle's.
Trial offloaded_steps(Inputs& in, int64_t rows, int64_t width) {
  Layout layout;
  layout.add_joined({{"matrix", {rows, width}, Parameter::Kind::matrix}});
  layout.add_joined({{"norm", {width}, Parameter::Kind::norm}});
  const Parameters parameters(layout, in.backend.options, Parameters::Use::trained,
                              {.offloads = !in.is_oracle});
  const int64_t size = parameters.partition().size();
  return {[=, kernels = in.backend.kernels, gradients = in.floats({3, size})] {
    TrainingConfig training = default_config().training;
    training.weight_decay = 0.5;
    Optimizer optimizer(training, parameters, kernels);
    for (const at::Tensor& gradient : gradients.unbind()) {
      parameters.gradients().copy_(gradient);
      optimizer.step(0.1, 1);
    }
    return std::vector{parameters.values(), parameters.working(), optimizer.moments()[0].values,
                       optimizer.moments()[1].values};
  }};
}

}  // namespace

Check eight_bit_check() { return {"AdamW, 8 bits", adamw_8bit}; }

Check offload_check() {
  return {.name = "AdamW, offloaded", .prepare = offloaded_steps, .advice = "training.offload=none"};
}

}  // namespace prefopt::selftest
