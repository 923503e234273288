#include "model/ops/update/adamw.h"

#include <ATen/TensorOperators.h>

#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

at::Tensor plain_norm(const at::Tensor& gradient) {
  at::Tensor squares = gradient.new_zeros({}, at::kDouble);
  for (const at::Tensor& piece : gradient.split(kPlainPiece)) squares += piece.to(at::kDouble).square().sum();
  return squares.sqrt();
}

void plain_update(const AdamWState& state, const AdamWStep& step) {
  for (int64_t begin = 0; begin < state.weight.numel(); begin += kPlainPiece) {
    const auto piece = [&](const at::Tensor& flat) { return flat.slice(0, begin, begin + kPlainPiece); };
    const at::Tensor gradient = piece(state.gradient) * step.gradient_scale;
    const at::Tensor first = piece(state.first).lerp_(gradient, 1 - step.beta1);
    const at::Tensor second =
        piece(state.second).mul_(step.beta2).addcmul_(gradient, gradient, 1 - step.beta2);
    piece(state.weight)
        .mul_(step.weight_scale)
        .addcdiv_(first, second.sqrt() / step.root_correction + step.epsilon, -step.step_size);
  }
  state.gradient.zero_();
  if (state.copy.defined()) state.copy.copy_(state.weight);
}

at::Tensor cpu_norm(const at::Tensor& gradient) {
  const float* values = cpu::Rows(gradient)[0];
  const int64_t size = gradient.numel();
  std::vector<double> sums(divide_up(size, cpu::kBlock));
  cpu::for_blocks(size, [&](int64_t at, int64_t count) {
    sums[at / cpu::kBlock] = cpu::sum_of_squares(values + at, count);
  });
  return gradient.new_full({}, std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0)), at::kDouble);
}

void cpu_update(const AdamWState& state, const AdamWStep& step) {
  const cpu::Rows weight(state.weight), gradient(state.gradient), first(state.first), second(state.second);
  auto* const copy = reinterpret_cast<cpu::Bf16Bits*>(raw<at::BFloat16>(state.copy));
  cpu::for_blocks(state.weight.numel(), [&](int64_t at, int64_t count) {
    cpu::adamw(weight[0] + at, gradient[0] + at, first[0] + at, second[0] + at, count, step);
    if (copy != nullptr) cpu::round_to_bf16(weight[0] + at, count, false, copy + at);
  });
}

at::Tensor cuda_norm(const at::Tensor& gradient) {
  const at::Tensor partials = gradient.new_empty({cuda::square_partials(gradient.numel())}, at::kDouble);
  cuda::sum_of_squares(gpu::current_stream(), raw<float>(gradient), gradient.numel(), raw<double>(partials));
  return partials.sum().sqrt();
}

void cuda_update(const AdamWState& state, const AdamWStep& step) {
  cuda::adamw(context_of(state.copy.defined() ? state.copy : state.weight), raw<float>(state.weight),
              raw<float>(state.gradient), raw<float>(state.first), raw<float>(state.second), raw(state.copy),
              state.weight.numel(), step);
}

}  // namespace

at::Tensor gradient_norm(Kernels kernels, const at::Tensor& gradient) {
  const TimedOp timed("gradient norm");
  return choose(kernels, gradient, plain_norm, cpu_norm, cuda_norm)(gradient);
}

void adamw(Kernels kernels, const AdamWState& state, const AdamWStep& step) {
  const TimedOp timed("AdamW");
  choose(kernels, state.weight, plain_update, cpu_update, cuda_update)(state, step);
}

}  // namespace prefopt::ops
