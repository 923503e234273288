// The CPU's kernels in bf16, on every instruction set. Each result is one rounding away from float64's.

#include <ATen/ops/arange.h>
#include <catch2/generators/catch_generators_range.hpp>
#include <hwy/targets.h>

#include "model/ops/attention/rope.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/linear/dropout.h"
#include "model/ops/linear/matmul.h"
#include "model/ops/rowwise/rms_norm.h"
#include "model/ops/update/adamw.h"
#include "support/tensors.h"

namespace prefopt::test {
namespace {

class Bf16Case {
 public:
  static constexpr auto kFused = ops::Kernels::cpu, kPlain = ops::Kernels::plain;
  static constexpr int64_t kRows = 35;

  Bf16Case() { hwy::SetSupportedTargetsForTest(GENERATE(from_range(hwy::SupportedAndGeneratedTargets()))); }
  Bf16Case(const Bf16Case&) = delete;
  Bf16Case& operator=(const Bf16Case&) = delete;
  ~Bf16Case() { hwy::SetSupportedTargetsForTest(0); }

  at::Tensor draw(at::IntArrayRef shape) { return draws_(shape).to(at::kBFloat16); }
  static at::Tensor wide(const at::Tensor& tensor) { return tensor.to(at::kDouble); }
  static bool is_rounded(const at::Tensor& actual, const at::Tensor& expected) {
    return ((wide(actual) - expected).abs() <= 0x1p-8 * expected.abs() + 1e-5).all().item<bool>();
  }

  const int64_t width = GENERATE(1, 64, 203);

 private:
  Draws draws_;
};

TEST_CASE_METHOD(Bf16Case,
                 "bf16: rounding is to the nearest, with ties to even, and keeps what is not finite") {
  const at::Tensor values = Draws()({6, width});
  values[1].copy_(draw({width})).view(at::kInt).bitwise_or_(0x8000);
  values[2].fill_(INFINITY);
  values[3].view(at::kInt).fill_(0x7fffffff);  // a NaN that a carry would turn into zero
  const at::Tensor rounded = draw({6, width}), back = values * 0;
  auto* const bits = static_cast<ops::cpu::Bf16Bits*>(rounded.data_ptr());
  ops::cpu::round_to_bf16(values.data_ptr<float>(), values.numel(), false, bits);
  ops::cpu::widen_bf16(bits, values.numel(), back.data_ptr<float>());
  CHECK(back.allclose(values.to(at::kBFloat16).to(at::kFloat), 0, 0, true));
}

TEST_CASE_METHOD(Bf16Case, "bf16: RMSNorm is that of the stored sum") {
  const at::Tensor x = draw({kRows, width}), branch = draw(x.sizes()), d_normed = draw(x.sizes()),
                   d_residual = draw(x.sizes());
  const Weight weight{draw({width}), x.new_zeros({width}, at::kFloat)},
      exact_weight{wide(weight.value), wide(weight.gradient)};
  const auto [sum, normed] = ops::add_rms_norm(kFused, x, branch, weight.value, 0.25, 1);
  CHECK(is_rounded(sum, wide(x) + wide(branch)));
  CHECK(is_rounded(normed, ops::add_rms_norm(kPlain, wide(sum), {}, exact_weight.value, 0.25, 1).normed));
  CHECK(is_rounded(ops::add_rms_norm_backward(kFused, d_normed, d_residual, sum, weight, 0.25, 1),
                   ops::add_rms_norm_backward(kPlain, wide(d_normed), wide(d_residual), wide(sum),
                                              exact_weight, 0.25, 1)));
  CHECK(error_of(weight.gradient, exact_weight.gradient) < 2e-6);
}

TEST_CASE_METHOD(Bf16Case, "bf16: the norm of heads and RoPE work in place within wider rows") {
  const at::Tensor values = draw({kRows, 8 * width}), gradient = draw(values.sizes());
  const at::Tensor expected = wide(values), d_expected = wide(gradient);
  const Weight weight{draw({width}), values.new_zeros({width}, at::kFloat)},
      exact_weight{wide(weight.value), wide(weight.gradient)};
  const auto middle = [&](const at::Tensor& all) { return all.narrow(1, width, 3 * width); };
  const at::Tensor kept = ops::head_norm(kFused, middle(values), weight.value, 0.25);
  CHECK(wide(kept).equal(ops::head_norm(kPlain, middle(expected), exact_weight.value, 0.25)));
  ops::head_norm_backward(kFused, middle(gradient), kept, weight, 0.25);
  ops::head_norm_backward(kPlain, middle(d_expected), wide(kept), exact_weight, 0.25);
  CHECK(is_rounded(values, expected));
  CHECK(is_rounded(gradient, d_expected));
  CHECK(error_of(weight.gradient, exact_weight.gradient) < 2e-6);

  const ops::Angles angles{draw({kRows, width}).to(at::kFloat), draw({kRows, width}).to(at::kFloat)};
  expected.copy_(values);
  ops::rope(kFused, values, 3, 2 * width, angles);
  ops::rope(kPlain, expected, 3, 2 * width, angles);
  CHECK(is_rounded(values, expected));
}

TEST_CASE_METHOD(Bf16Case, "bf16: dropout, and AdamW's copy of the weights") {
  const at::Tensor x = draw({kRows, width}), keys = at::arange(kRows);
  CHECK(is_rounded(ops::dropout(kFused, x, keys, {0.3, 5}), ops::dropout(kPlain, wide(x), keys, {0.3, 5})));
  const auto flat = [&] { return draw({400 * width}).to(at::kFloat); };
  const ops::AdamWState state{flat(), flat(), flat(), flat().abs_(), draw({400 * width})};
  ops::adamw(kFused, state, {0.5, 0.97, 0.9, 0.99, 0.2, 0.3, 0.01});
  CHECK(state.copy.equal(state.weight.to(at::kBFloat16)));
}

TEST_CASE_METHOD(Bf16Case, "bf16: a product is rounded once, however wide it is") {
  const bool accumulates = GENERATE(false, true);
  const at::Tensor a = draw({5, 33}), b = draw({23 * width, 33}).t(), out = draw({5, 23 * width + 2});
  const at::Tensor expected = wide(out);
  expected.slice(1, 1, -1).addmm_(wide(a), wide(b), accumulates ? 1 : 0, 0.5);
  ops::matmul_into(kFused, out.slice(1, 1, -1), a, b, accumulates, 0.5);
  CHECK(is_rounded(out, expected));
}

}  // namespace
}  // namespace prefopt::test
