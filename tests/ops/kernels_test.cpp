// Each op against its definition in float64, differentiated by autograd: the plain version, and the CPU
// kernel on every instruction set that this machine has, at awkward sizes.

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>
#include <catch2/generators/catch_generators_range.hpp>
#include <hwy/targets.h>
#include <malloc.h>

#include <cmath>

#include "model/ops/attention/rope.h"
#include "model/ops/head/log_probs.h"
#include "model/ops/linear/dropout.h"
#include "model/ops/rowwise/rms_norm.h"
#include "model/ops/rowwise/swiglu.h"
#include "model/ops/update/adamw.h"
#include "support/tensors.h"

namespace prefopt::test {
namespace {

using ops::Kernels;

/// One back end at one size. While it lives, fresh memory is poisoned, so an output that is not written
/// fails.
struct Case {
  Case(int64_t target, std::pair<int64_t, int64_t> size)
      : kernels(target == 0 ? Kernels::plain : Kernels::cpu),
        type(target == 0 ? at::kDouble : at::kFloat),
        tolerance(target == 0 ? 1e-12 : 2e-6),
        rows(size.first),
        width(size.second) {
    UNSCOPED_INFO((target == 0 ? "plain" : hwy::TargetName(target)) << " at " << rows << " x " << width);
    hwy::SetSupportedTargetsForTest(target);
    ::mallopt(M_PERTURB, 0x100);  // Blocks are filled with this byte's complement, and all ones is a NaN.
  }
  Case(const Case&) = delete;
  Case& operator=(const Case&) = delete;
  ~Case() {
    ::mallopt(M_PERTURB, 0);
    hwy::SetSupportedTargetsForTest(0);
  }

  at::Tensor draw(at::IntArrayRef shape, double scale = 1) { return (draws(shape) * scale).to(type); }

  Kernels kernels;
  at::ScalarType type;
  double tolerance;
  int64_t rows;
  int64_t width;
  Draws draws;
};

Case each_case() {
  const int64_t target = GENERATE(int64_t{0}, from_range(hwy::SupportedAndGeneratedTargets()));
  return {target, GENERATE(std::pair<int64_t, int64_t>{1, 1}, std::pair<int64_t, int64_t>{3, 17},
                           std::pair<int64_t, int64_t>{2, 64}, std::pair<int64_t, int64_t>{67, 1031})};
}

TEST_CASE("residual add with RMSNorm") {
  Case c = each_case();
  const bool joined = GENERATE(true, false);
  const at::Tensor x = c.draw({c.rows, c.width});
  const at::Tensor branch = joined ? c.draw({c.rows, c.width}) : at::Tensor();
  const at::Tensor d_normed = c.draw({c.rows, c.width});
  const at::Tensor d_residual = joined ? c.draw({c.rows, c.width}) : at::Tensor();
  const Weight weight{c.draw({c.width}), c.draw({c.width})};

  const at::Tensor sum = exact(joined ? x.to(at::kDouble) + branch : x);
  const at::Tensor scale = exact(weight.value);
  const float offset = joined ? 0 : 1;
  const at::Tensor normed = at::rms_norm(sum, {c.width}, scale + offset, 0.25);
  ((normed * d_normed).sum() + (joined ? sum * d_residual : sum * 0).sum()).backward();
  const at::Tensor d_weight = scale.grad() + weight.gradient;

  const ops::Normed result = ops::add_rms_norm(c.kernels, x, branch, weight.value, 0.25, offset);
  CHECK(error_of(result.sum, sum) < c.tolerance);
  CHECK(error_of(result.normed, normed) < c.tolerance);
  CHECK(
      error_of(ops::add_rms_norm_backward(c.kernels, d_normed, d_residual, result.sum, weight, 0.25, offset),
               sum.grad()) < c.tolerance);
  CHECK(error_of(weight.gradient, d_weight) < c.tolerance);
}

TEST_CASE("the norm of each head, in place within wider rows") {
  Case c = each_case();
  // Three heads that are normalised, between two that are not.
  const at::Tensor values = c.draw({c.rows, 5 * c.width});
  const at::Tensor gradient = c.draw(values.sizes());
  const Weight weight{c.draw({c.width}), c.draw({c.width})};
  const auto middle = [&](const at::Tensor& all) { return all.narrow(1, c.width, 3 * c.width); };

  const at::Tensor input = exact(values), scale = exact(weight.value);
  const at::Tensor normed =
      at::rms_norm(middle(input).unflatten(1, {3, c.width}), {c.width}, scale + 1, 0.25);
  const at::Tensor expected =
      at::cat({input.slice(1, 0, c.width), normed.flatten(1), input.slice(1, 4 * c.width)}, 1);
  expected.backward(gradient.to(at::kDouble));
  const at::Tensor d_weight = scale.grad() + weight.gradient;

  const at::Tensor kept = ops::head_norm(c.kernels, middle(values), weight.value, 0.25, 1);
  ops::head_norm_backward(c.kernels, middle(gradient), kept, weight, 0.25, 1);
  CHECK(error_of(values, expected) < c.tolerance);
  CHECK(error_of(gradient, input.grad()) < c.tolerance);
  CHECK(error_of(weight.gradient, d_weight) < c.tolerance);
}

TEST_CASE("RoPE") {
  Case c = each_case();
  // Three heads that turn, and one that does not. With a third part, each has one that stays.
  const size_t parts = GENERATE(2, 3);
  const auto head_width = static_cast<int64_t>(parts) * c.width;
  const at::Tensor qkv = c.draw({c.rows, 4 * head_width});
  const at::Tensor d_qkv = c.draw(qkv.sizes());
  const at::Tensor turn = c.draw({c.rows, c.width}, 3);
  const ops::Angles angles{turn.cos(), turn.sin()};

  const at::Tensor input = exact(qkv);
  std::vector<at::Tensor> halves = input.split(c.width, 1);
  for (size_t head = 0; head < 3; ++head) {
    const at::Tensor low = halves[parts * head];
    halves[parts * head] = low * angles.cos - halves[parts * head + 1] * angles.sin;
    halves[parts * head + 1] = halves[parts * head + 1] * angles.cos + low * angles.sin;
  }
  const at::Tensor expected = at::cat(halves, 1);
  expected.backward(d_qkv.to(at::kDouble));

  ops::rope(c.kernels, qkv, 3, head_width, angles);
  ops::rope_backward(c.kernels, d_qkv, 3, head_width, angles);
  CHECK(error_of(qkv, expected) < c.tolerance);
  CHECK(error_of(d_qkv, input.grad()) < c.tolerance);
}

TEST_CASE("SwiGLU") {
  Case c = each_case();
  const at::Tensor gate_up = c.draw({c.rows, 2 * c.width}, GENERATE(1, 100));
  const at::Tensor d_out = c.draw({c.rows, c.width});
  const at::Tensor input = exact(gate_up);
  const bool gelu = GENERATE(false, true);
  const ops::Gate form = gelu ? ops::kTanhGelu : ops::Gate();
  const at::Tensor expected =
      (gelu ? at::gelu(input.slice(1, 0, c.width), "tanh") : at::silu(input.slice(1, 0, c.width))) *
      input.slice(1, c.width);
  expected.backward(d_out.to(at::kDouble));

  CHECK(error_of(ops::swiglu(c.kernels, gate_up, form), expected) < c.tolerance);
  ops::swiglu_backward(c.kernels, d_out, gate_up, form);
  CHECK(error_of(gate_up, input.grad()) < c.tolerance);
}

TEST_CASE("gpt-oss's clamped SwiGLU, on interleaved columns") {
  Case c = each_case();
  const at::Tensor gate_up = c.draw({c.rows, 2 * c.width}, 7), d_out = c.draw({c.rows, c.width});
  const at::Tensor input = exact(gate_up), gate = input.slice(1, 0, {}, 2).clamp_max(7);
  const at::Tensor expected = (input.slice(1, 1, {}, 2).clamp(-7, 7) + 1) * gate * (1.702 * gate).sigmoid();
  expected.backward(d_out.to(at::kDouble));

  const ops::Gate form{1.702, 0, 7, 1, true};
  CHECK(error_of(ops::swiglu(c.kernels, gate_up, form), expected) < c.tolerance);
  ops::swiglu_backward(c.kernels, d_out, gate_up, form);
  CHECK(error_of(gate_up, input.grad()) < c.tolerance);
}

TEST_CASE("dropout is the plain version's on every back end") {
  Case c = each_case();
  const at::Tensor x = c.draw({c.rows, c.width});
  const at::Tensor keys = at::arange(c.rows) * 64'000'037;
  CHECK(error_of(ops::dropout(c.kernels, x, keys, {0.3, 0xFFFFFFFF}),
                 ops::dropout(Kernels::plain, x.to(at::kDouble), keys, {0.3, 0xFFFFFFFF})) < c.tolerance);
}

TEST_CASE("dropout keeps the mean, and is independent between rows, columns and modules") {
  const at::Tensor ones = Draws()({512, 512}).fill_(1);
  const auto mask = [&](uint32_t module) {
    return ops::dropout(Kernels::cpu, ones, at::arange(512), {0.25, module}) - 1;
  };
  const auto near_zero = [](const at::Tensor& values) {
    return std::abs(values.mean().item<double>()) < 5e-3;
  };  // 4 deviations
  CHECK(near_zero(mask(1)));
  CHECK(near_zero(mask(1).eq(-1).to(at::kFloat) - 0.25));
  CHECK(near_zero(mask(1) * mask(2)));
  CHECK(near_zero(mask(1) * mask(1).roll(1, 0)));
  CHECK(near_zero(mask(1) * mask(1).roll(1, 1)));
}

TEST_CASE("log-probs of targets") {
  Case c = each_case();
  const at::Tensor logits = c.draw({c.rows, c.width}, 3);
  const at::Tensor targets = c.draws({c.rows, c.width}).argmax(1);
  const at::Tensor upstream = c.draw({c.rows});
  const at::Tensor input = exact(logits);
  const at::Tensor expected = input.log_softmax(1).gather(1, targets.unsqueeze(1)).squeeze(1);
  expected.backward(upstream.to(at::kDouble));

  const ops::LogProbs result = ops::log_probs(c.kernels, logits, targets);
  CHECK(error_of(result.of_targets, expected) < c.tolerance);
  CHECK(ops::log_probs(c.kernels, logits * 1e4, targets).of_targets.isfinite().all().item<bool>());
  ops::log_probs_backward(c.kernels, upstream, logits, targets, result.log_sums);
  CHECK(error_of(logits, input.grad()) < c.tolerance);

  logits[0][c.width - 1] = NAN;
  CHECK(std::isnan(ops::log_probs(c.kernels, logits, targets * 0).of_targets[0].item<double>()));
}

TEST_CASE("AdamW with clipping, and the gradient norm") {
  Case c = each_case();
  const int64_t size = c.rows * c.width;
  const ops::AdamWState state{c.draw({size}), c.draw({size}), c.draw({size}), c.draw({size}).abs() + 0.125};
  const at::Tensor gradient = state.gradient.to(at::kDouble) * 0.5;
  const at::Tensor first = 0.9 * state.first.to(at::kDouble) + 0.1 * gradient;
  const at::Tensor second = 0.99 * state.second.to(at::kDouble) + 0.01 * gradient * gradient;
  const at::Tensor weight = state.weight.to(at::kDouble) * 0.97 - 0.2 * first / (second.sqrt() / 0.3 + 0.01);

  CHECK(std::abs(ops::gradient_norm(c.kernels, state.gradient).item<double>() /
                     (2 * gradient.norm().item<double>()) -
                 1) < c.tolerance);
  ops::adamw(c.kernels, state, {0.5, 0.97, 0.9, 0.99, 0.2, 0.3, 0.01});
  CHECK(error_of(state.weight, weight) < c.tolerance);
  CHECK(error_of(state.first, first) < c.tolerance);
  CHECK(error_of(state.second, second) < c.tolerance);
  CHECK(ops::gradient_norm(c.kernels, state.gradient).item<double>() == 0);

  state.gradient[size - 1] = GENERATE(NAN, INFINITY);
  CHECK_FALSE(std::isfinite(ops::gradient_norm(c.kernels, state.gradient).item<double>()));
}

}  // namespace
}  // namespace prefopt::test
