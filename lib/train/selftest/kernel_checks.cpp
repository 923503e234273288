#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>

#include "model/ops/attention/rope.h"
#include "model/ops/head/divergence.h"
#include "model/ops/head/log_probs.h"
#include "model/ops/linear/dropout.h"
#include "model/ops/linear/linear.h"
#include "model/ops/rowwise/rms_norm.h"
#include "model/ops/rowwise/swiglu.h"
#include "model/ops/update/adamw.h"
#include "model/ops/update/clipping.h"
#include "model/ops/update/noise.h"
#include "train/selftest/checks.h"

namespace prefopt::selftest {
namespace {

using Tensors = std::vector<at::Tensor>;
constexpr double kEpsilon = 1e-5;
constexpr double kFloatLimit = 1e-4;  ///< the error limit for results that are float32 in either precision

Trial norm(Inputs& in, int64_t rows, int64_t width) {
  return {[kernels = in.backend.kernels, x = in.stored({rows, width}), branch = in.stored({rows, width}),
           weight = in.stored({width})] {
            const ops::Normed result = ops::add_rms_norm(kernels, x, branch, weight, kEpsilon);
            return Tensors{result.sum, result.normed};
          },
          4};
}

Trial norm_backward(Inputs& in, int64_t rows, int64_t width) {
  return {[kernels = in.backend.kernels, d_normed = in.stored({rows, width}),
           d_residual = in.stored({rows, width}), sum = in.stored({rows, width}),
           weight = Weight{in.stored({width}), in.floats({width})}] {
            return Tensors{ops::add_rms_norm_backward(kernels, d_normed, d_residual, sum, weight, kEpsilon),
                           weight.gradient};
          },
          4};
}

/// Random rows of heads, and the head width, 128 or 43. Each row has an extra head that must not change.
std::pair<at::Tensor, int64_t> heads_within_rows(Inputs& in, int64_t rows, int64_t width) {
  const int64_t head_width = width % 128 == 0 ? 128 : 43;
  return {in.stored({rows, width + head_width}), head_width};
}

Trial head_norm(Inputs& in, int64_t rows, int64_t width) {
  const auto [all, head_width] = heads_within_rows(in, rows, width);
  return {[kernels = in.backend.kernels, all, width, weight = in.stored({head_width})] {
            return Tensors{ops::head_norm(kernels, all.narrow(1, 0, width), weight, kEpsilon), all};
          },
          3};
}

Trial head_norm_backward(Inputs& in, int64_t rows, int64_t width) {
  const auto [all, head_width] = heads_within_rows(in, rows, width);
  return {
      [kernels = in.backend.kernels, all, width, input = in.stored({rows * width / head_width, head_width}),
       weight = Weight{in.stored({head_width}), in.floats({head_width})}] {
        ops::head_norm_backward(kernels, all.narrow(1, 0, width), input, weight, kEpsilon);
        return Tensors{all, weight.gradient};
      },
      3};
}

Trial rope(Inputs& in, int64_t rows, int64_t width) {
  const int64_t half = width % 64 == 0 ? 32 : 5;
  const at::Tensor turns = in.floats({rows, half});
  return {[kernels = in.backend.kernels, qkv = in.stored({rows, width}), heads = width / (2 * half),
           angles = ops::Angles{turns.cos(), turns.sin()}] {
            ops::rope(kernels, qkv, heads, 2 * angles.cos.size(1), angles);
            return Tensors{qkv};
          },
          2};
}

Trial swiglu(Inputs& in, int64_t rows, int64_t width) {
  return {[kernels = in.backend.kernels, gate_up = in.stored({rows, 2 * width})] {
            return Tensors{ops::swiglu(kernels, gate_up)};
          },
          3};
}

Trial swiglu_backward(Inputs& in, int64_t rows, int64_t width) {
  return {[kernels = in.backend.kernels, d_out = in.stored({rows, width}),
           gate_up = in.stored({rows, 2 * width})] {
            ops::swiglu_backward(kernels, d_out, gate_up);
            return Tensors{gate_up};
          },
          5};
}

Trial dropout(Inputs& in, int64_t rows, int64_t width) {
  return {[kernels = in.backend.kernels, x = in.stored({rows, width}),
           keys = in.floats({rows}).abs().mul(1 << 29).to(at::kLong)] {
            return Tensors{ops::dropout(kernels, x, keys, {0.25, 7})};
          },
          2};
}

/// Random logits and targets. A vocabulary is many times a hidden size, so the rows are fewer and longer.
std::pair<at::Tensor, at::Tensor> logits_and_targets(Inputs& in, int64_t rows, int64_t width) {
  const int64_t fold = rows % 8 == 0 ? 8 : 1;
  at::Tensor logits = in.stored({rows / fold, width * fold});
  return {logits, in.floats({rows / fold}).abs().mul(1000).to(at::kLong).remainder(logits.size(1))};
}

Trial log_probs(Inputs& in, int64_t rows, int64_t width) {
  return {[kernels = in.backend.kernels, scored = logits_and_targets(in, rows, width)] {
            const ops::LogProbs result = ops::log_probs(kernels, scored.first, scored.second);
            return Tensors{result.of_targets, result.log_sums};
          },
          1};
}

Trial log_probs_backward(Inputs& in, int64_t rows, int64_t width) {
  const auto scored = logits_and_targets(in, rows, width);
  return {[kernels = in.backend.kernels, scored, upstream = in.floats(scored.second.sizes()),
           sums = scored.first.to(at::kFloat).logsumexp(1)] {
            ops::log_probs_backward(kernels, upstream, scored.first, scored.second, sums);
            return Tensors{scored.first};
          },
          2};
}

Trial capped_log_probs(Inputs& in, int64_t rows, int64_t width) {
  constexpr double kCap = 3;
  const auto scored = logits_and_targets(in, rows, width);
  return {[kernels = in.backend.kernels, scored, upstream = in.floats(scored.second.sizes())] {
    const ops::LogProbs result = ops::log_probs(kernels, scored.first, scored.second, kCap);
    ops::log_probs_backward(kernels, upstream, scored.first, scored.second, result.log_sums, kCap);
    return Tensors{result.of_targets, scored.first};
  }};
}

Trial gradient_norm(Inputs& in, int64_t rows, int64_t width) {
  return {[kernels = in.backend.kernels, gradient = in.floats({rows * width})] {
            return Tensors{ops::gradient_norm(kernels, gradient)};
          },
          0, 1};
}

Trial adamw(Inputs& in, int64_t rows, int64_t width) {
  const int64_t size = rows * width;
  const bool mixed = in.backend.type() != at::kFloat;
  const ops::AdamWState state{in.floats({size}), in.floats({size}), in.floats({size}),
                              in.floats({size}).abs().add(1), mixed ? in.stored({size}) : at::Tensor()};
  return {[kernels = in.backend.kernels, state, mixed] {
            ops::adamw(kernels, state, {0.5, 0.7, 0.9, 0.99, 2, 0.9, 0.01});  // too large to round away
            return Tensors{state.weight, state.gradient, state.first, state.second,
                           mixed ? state.copy : state.weight};
          },
          mixed ? 1.0 : 0.0, 8};
}

/// A step of distillation through both heads, with caps and a temperature.
template <int kPercent>
Trial divergence(Inputs& in, int64_t rows, int64_t width) {
  constexpr int64_t kOwn = 24, kTeachers = 40;
  const ops::StudentLogits student{
      in.stored({rows, kOwn}), {in.stored({width, kOwn}).mul_(0.25), in.floats({width, kOwn}).zero_()}, 8, 2};
  const ops::TeacherLogits teacher{in.stored({rows, kTeachers}), in.stored({width + 3, kTeachers}).mul_(0.25),
                                   0, kPercent / 100.0};
  return {[=, kernels = in.backend.kernels, upstream = in.floats({rows}),
           figures = in.floats({rows, ops::DivergenceSettings::kFigures})] {
    const at::Tensor d_states = ops::compare_heads(kernels, student, teacher, 1 << 16, upstream, figures);
    // The best tokens are left out, since rounding may change them.
    return Tensors{figures.narrow(1, 0, 2), d_states, student.weight.gradient};
  }};
}

Trial clipping(Inputs& in, int64_t rows, int64_t width) {
  return {[kernels = in.backend.kernels, sum = in.floats({rows * width}).mul(0.01),
           unit = in.floats({rows * width})] {
            ops::clip_and_add(kernels, sum, unit, 3, 0.5);
            return Tensors{sum, unit};
          },
          0, 5};
}

Trial noise(Inputs& in, int64_t rows, int64_t width) {
  return {[kernels = in.backend.kernels, values = in.floats({rows * width})] {
    ops::add_noise(kernels, values, {Keystream::key_from("self-test"), 0x0102030405060708}, UINT32_MAX - 9,
                   2);
    return Tensors{values};
  }};
}

Trial projection(Inputs& in, int64_t rows, int64_t width) {
  constexpr int64_t kOutputs = 72;
  return {[kernels = in.backend.kernels, x = in.stored({rows, width}), d_out = in.stored({rows, kOutputs}),
           weights = ops::Projection{{in.stored({kOutputs, width}), in.floats({kOutputs, width})},
                                     {in.stored({kOutputs}), in.floats({kOutputs})}}] {
    return Tensors{ops::linear(kernels, x, weights), ops::linear_backward(kernels, d_out, x, weights),
                   weights.weight.gradient, weights.bias.gradient};
  }};
}

/// Checks two modules' LoRA updates, with a per-sample gradient for each of three privacy units.
Trial low_rank_by_unit(Inputs& in, int64_t rows, int64_t width) {
  constexpr int64_t kRank = 8;
  constexpr int64_t kOutputs = 40;
  constexpr int64_t kUnits = 3;
  Tensors sinks;
  const auto factor = [&](int64_t height, int64_t length) {
    sinks.push_back(in.floats({kUnits, height, length}));
    return Weight{in.stored({height, length}), sinks.back()[0], height * length};
  };
  const ops::LowRank update{
      factor(2 * kRank, width), {{factor(kOutputs, kRank), 0}, {factor(kOutputs, kRank), kOutputs}}, 0.5, {}};
  return {[kernels = in.backend.kernels, sinks, x = in.stored({rows, width}),
           d_out = in.stored({rows, 2 * kOutputs}),
           weights = ops::Projection{{in.stored({2 * kOutputs, width}), {}}, {}, {update}},
           units = ops::UnitTokens({2, rows - 3, 1}, in.backend.kernels, in.backend.options.device())] {
    ops::Bottlenecks kept;
    Tensors results = sinks;
    results.push_back(ops::linear(kernels, x, weights, {}, &kept));
    results.push_back(ops::linear_backward(kernels, d_out, x, weights, {}, kept, units));
    return results;
  }};
}

}  // namespace

Inputs::Inputs(const ops::Backend& its_backend)
    : backend(its_backend), generator_(at::detail::createCPUGenerator(0)) {}

at::Tensor Inputs::floats(at::IntArrayRef shape) {
  if (is_timed) return at::randn(shape, backend.options.dtype(at::kFloat));
  return at::randn(shape, generator_).to(at::kBFloat16).to(backend.options.dtype(at::kFloat));
}

std::vector<Check> divergence_checks() {
  constexpr double kCompounded = 3e-2;
  return {{"forward KL", divergence<0>, kCompounded},
          {"reverse KL", divergence<100>, kCompounded},
          {"generalised JSD", divergence<30>, kCompounded}};
}

std::vector<Check> kernel_checks() {
  return {{"add + RMSNorm", norm},
          {"add + RMSNorm, backward", norm_backward},
          {"head norm", head_norm},
          {"head norm, backward", head_norm_backward},
          {"RoPE", rope},
          {"SwiGLU", swiglu},
          {"SwiGLU, backward", swiglu_backward},
          {"dropout", dropout},
          {"log-probs", log_probs, kFloatLimit},
          {"log-probs, backward", log_probs_backward},
          {"log-probs, capped", capped_log_probs},
          {"gradient norm", gradient_norm, kFloatLimit},
          {"AdamW", adamw},
          {"clipping", clipping, kFloatLimit},
          {"noise", noise, kFloatLimit},
          {"projection", projection},
          {"LoRA, by privacy unit", low_rank_by_unit}};
}

}  // namespace prefopt::selftest
