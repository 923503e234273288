#include "model/ops/update/adamw.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/arithmetic.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"
#include "model/ops/update/dynamic_map.h"

namespace prefopt::ops {
namespace {

at::Tensor plain_norm(const at::Tensor& gradient) {
  at::Tensor squares = gradient.new_zeros({}, at::kDouble);
  for (const at::Tensor& piece : gradient.split(kPlainPiece)) squares += piece.to(at::kDouble).square().sum();
  return squares.sqrt();
}

/// The value of each of the 256 codes, in rising order.
at::Tensor code_values(bool is_signed, at::Device device) {
  std::vector<float> values{0, 1};
  for (int decade = 0; decade < DynamicMap::kDecades; ++decade) {
    const int cells = (is_signed ? 1 : 2) << decade;
    for (int cell = 0; cell < cells; ++cell) {
      values.push_back(static_cast<float>(std::pow(10, decade - 6) * (0.1 + 0.9 * (cell + 0.5) / cells)));
      if (is_signed) values.push_back(-values.back());
    }
  }
  std::ranges::sort(values);
  return at::tensor(values).to(device);
}

void encode_moment(const at::Tensor& moment, bool is_signed, const at::Tensor& codes,
                   const at::Tensor& absmax) {
  const at::Tensor values = code_values(is_signed, moment.device());
  const at::Tensor blocks = moment.view({-1, kMomentBlock});
  absmax.copy_(blocks.abs().amax(1));
  const at::Tensor scaled = blocks / absmax.clamp_min(std::numeric_limits<float>::min()).unsqueeze(1);
  codes.copy_(at::bucketize(scaled.view(-1), (values.slice(0, 1) + values.slice(0, 0, -1)) / 2, true));
  if (!is_signed) codes.clamp_min_(moment.gt(0).to(at::kByte));
}

void plain_update(const AdamWState& state, const AdamWStep& step) {
  const bool has_codes = state.first_absmax.defined();
  for (int64_t begin = 0; begin < state.weight.numel(); begin += kPlainPiece) {
    const auto piece = [&](const at::Tensor& flat, int64_t block = 1) {
      return flat.slice(0, begin / block, (begin + kPlainPiece) / block);
    };
    const auto widened = [&](const at::Tensor& moment, const at::Tensor& absmax, bool is_signed) {
      return has_codes ? decode_moment(piece(moment), piece(absmax, kMomentBlock), is_signed) : piece(moment);
    };
    const at::Tensor gradient = piece(state.gradient) * step.gradient_scale;
    const at::Tensor first = widened(state.first, state.first_absmax, true).lerp_(gradient, 1 - step.beta1);
    const at::Tensor second = widened(state.second, state.second_absmax, false)
                                  .mul_(step.beta2)
                                  .addcmul_(gradient, gradient, 1 - step.beta2);
    piece(state.weight)
        .mul_(step.weight_scale)
        .addcdiv_(first, second.sqrt() / step.root_correction + step.epsilon, -step.step_size);
    if (!has_codes) continue;
    encode_moment(first, true, piece(state.first), piece(state.first_absmax, kMomentBlock));
    encode_moment(second, false, piece(state.second), piece(state.second_absmax, kMomentBlock));
  }
  state.gradient.zero_();
  if (state.copy.defined()) state.copy.copy_(state.weight);
}

/// A moment's codes from element `at` on.
MomentCodes codes_from(const at::Tensor& codes, const at::Tensor& absmax, int64_t at = 0) {
  return {raw<uint8_t>(codes) + at, raw<float>(absmax) + at / kMomentBlock};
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
  const cpu::Rows weight(state.weight), gradient(state.gradient);
  auto* const copy = reinterpret_cast<cpu::Bf16Bits*>(raw<at::BFloat16>(state.copy));
  cpu::for_blocks(state.weight.numel(), [&](int64_t at, int64_t count) {
    if (state.first_absmax.defined()) {
      cpu::adamw_8bit(weight[0] + at, gradient[0] + at, codes_from(state.first, state.first_absmax, at),
                      codes_from(state.second, state.second_absmax, at), count, step);
    } else {
      cpu::adamw(weight[0] + at, gradient[0] + at, raw<float>(state.first) + at,
                 raw<float>(state.second) + at, count, step);
    }
    if (copy != nullptr) cpu::round_to_bf16(weight[0] + at, count, false, copy + at);
  });
}

at::Tensor cuda_norm(const at::Tensor& gradient) {
  const at::Tensor partials = gradient.new_empty({cuda::square_partials(gradient.numel())}, at::kDouble);
  cuda::sum_of_squares(gpu::current_stream(), raw<float>(gradient), gradient.numel(), raw<double>(partials));
  return partials.sum().sqrt();
}

void cuda_update(const AdamWState& state, const AdamWStep& step) {
  const cuda::Context context = context_of(state.copy.defined() ? state.copy : state.weight);
  if (state.first_absmax.defined()) {
    cuda::adamw_8bit(context, raw<float>(state.weight), raw<float>(state.gradient),
                     codes_from(state.first, state.first_absmax),
                     codes_from(state.second, state.second_absmax), raw(state.copy), state.weight.numel(),
                     step);
  } else {
    cuda::adamw(context, raw<float>(state.weight), raw<float>(state.gradient), raw<float>(state.first),
                raw<float>(state.second), raw(state.copy), state.weight.numel(), step);
  }
}

}  // namespace

at::Tensor gradient_norm(Kernels kernels, const at::Tensor& gradient) {
  const TimedOp timed("gradient norm");
  return choose(kernels, gradient, plain_norm, cpu_norm, cuda_norm)(gradient);
}

at::Tensor decode_moment(const at::Tensor& codes, const at::Tensor& absmax, bool is_signed) {
  const at::Tensor values = code_values(is_signed, codes.device()).index_select(0, codes.to(at::kInt));
  return values.view({-1, kMomentBlock}).mul_(absmax.unsqueeze(1)).view(-1);
}

void adamw(Kernels kernels, const AdamWState& state, const AdamWStep& step) {
  const TimedOp timed("AdamW");
  TORCH_CHECK(
      !state.first_absmax.defined() || state.weight.numel() == kMomentBlock * state.first_absmax.numel(),
      "8-bit moments come in whole blocks");
  choose(kernels, state.weight, plain_update, cpu_update, cuda_update)(state, step);
}

}  // namespace prefopt::ops
