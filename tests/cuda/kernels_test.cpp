// The shipped CUDA kernels, run by the emulator under AddressSanitizer and UBSan, against the plain versions
// in float64.

#include "cuda/kernels.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>

#include <cstdlib>

#include "cuda/emulator.h"
#include "model/ops/attention/rope.h"
#include "model/ops/head/log_probs.h"
#include "model/ops/linear/dropout.h"
#include "model/ops/rowwise/rms_norm.h"
#include "model/ops/rowwise/swiglu.h"
#include "model/ops/update/adamw.h"
#include "model/ops/update/clipping.h"
#include "model/ops/update/noise.h"
#include "support/tensors.h"

/// LibTorch keeps what it allocates at start-up.
extern "C" const char* __asan_default_options() { return "detect_leaks=0:detect_stack_use_after_return=0"; }

namespace prefopt::test {
namespace {

constexpr auto kPlain = ops::Kernels::plain;

at::Tensor wide(const at::Tensor& tensor) { return tensor.defined() ? tensor.to(at::kDouble) : tensor; }
void* data(const at::Tensor& tensor) { return tensor.defined() ? tensor.data_ptr() : nullptr; }
float* floats(const at::Tensor& tensor) { return tensor.data_ptr<float>(); }

/// One type, order of threads, size and alignment.
struct Case {
  Case() {
    emulator::settings() = {.reversed = GENERATE(false, true)};
    type = GENERATE(at::kFloat, at::kBFloat16);
    // Whole packs, a tail, an array off the 16-byte boundary, and more than a block's threads or shared
    // memory take.
    std::tie(rows, width, offset) = GENERATE(table<int64_t, int64_t, int64_t>(
        {{1, 1, 0}, {3, 9, 0}, {3, 64, 0}, {2, 64, 1}, {3, 2053, 0}, {3, 8200, 0}}));
    context = {type == at::kFloat ? cuda::Type::fp32 : cuda::Type::bf16, this};
    UNSCOPED_INFO(type << " at " << rows << " x " << width << " + " << offset << ", reversed "
                       << emulator::settings().reversed);
  }

  /// NaNs, in a block of exactly their size, so that the sanitizer sees an access one past the end.
  [[nodiscard]] at::Tensor blank(at::IntArrayRef shape, at::ScalarType scalar) const {
    const auto element = static_cast<int64_t>(c10::elementSize(scalar));
    auto* memory = static_cast<char*>(std::malloc((c10::multiply_integers(shape) + offset) * element));
    return at::from_blob(
               memory + offset * element, shape, [memory](void*) { std::free(memory); }, scalar)
        .fill_(NAN);
  }
  at::Tensor draw(at::IntArrayRef shape, at::ScalarType scalar, double scale = 1) {
    return blank(shape, scalar).copy_(draws(shape) * scale);
  }

  /// Within float32's arithmetic, and for bf16 within one rounding of each element besides.
  [[nodiscard]] bool agrees(const at::Tensor& actual, const at::Tensor& expected) const {
    REQUIRE(emulator::settings().last_stream == this);
    const double rounding = actual.scalar_type() == at::kBFloat16 ? 0x1p-8 : 0;
    const at::Tensor allowed = rounding * expected.abs() + 2e-6 * expected.abs().max().clamp_min(1);
    return ((wide(actual) - expected).abs() <= allowed).all().item<bool>();
  }

  at::ScalarType type;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t offset = 0;
  cuda::Context context{};
  Draws draws;
};

/// For kernels that take any grid: three rows on two blocks.
void shrink_grid() { emulator::settings().most_blocks = 2; }

TEST_CASE("CUDA: residual add with RMSNorm") {
  Case c;
  shrink_grid();
  const bool joined = GENERATE(true, false);
  const float offset = joined ? 0 : 1;
  const std::vector<int64_t> shape{c.rows, c.width};
  const at::Tensor x = c.draw(shape, c.type);
  const at::Tensor branch = joined ? c.draw(shape, c.type) : at::Tensor();
  const at::Tensor weight = c.draw({c.width}, c.type);
  const at::Tensor sum = joined ? c.blank(shape, c.type) : x;
  const at::Tensor normed = c.blank(shape, c.type);
  cuda::add_rms_norm(c.context, data(x), data(branch), data(weight), c.rows, c.width, 0.25, offset,
                     joined ? data(sum) : nullptr, data(normed));
  CHECK(c.agrees(sum, ops::add_rms_norm(kPlain, wide(x), wide(branch), wide(weight), 0.25, offset).sum));
  CHECK(c.agrees(normed, ops::add_rms_norm(kPlain, wide(sum), {}, wide(weight), 0.25, offset).normed));

  const at::Tensor d_normed = c.draw(shape, c.type);
  const at::Tensor d_residual = joined ? c.draw(shape, c.type) : at::Tensor();
  const at::Tensor d_sum = c.blank(shape, c.type);
  const at::Tensor partials = c.blank({cuda::rms_norm_partials(c.rows, c.width), c.width}, at::kFloat);
  cuda::add_rms_norm_backward(c.context, data(d_normed), data(d_residual), data(sum), data(weight), c.rows,
                              c.width, 0.25, offset, data(d_sum), floats(partials));
  const Weight exact_weight{wide(weight), wide(weight) * 0};
  CHECK(c.agrees(d_sum, ops::add_rms_norm_backward(kPlain, wide(d_normed), wide(d_residual), wide(sum),
                                                   exact_weight, 0.25, offset)));
  CHECK(c.agrees(partials.sum(0), exact_weight.gradient));
}

TEST_CASE("CUDA: the norm of each head, in place within wider rows") {
  Case c;
  // Narrow heads take several turns of several blocks, and the last turn leaves most teams without a row.
  const int64_t heads = c.width > 1024 ? 2 : 47;
  const int64_t width = c.width == 9 ? GENERATE(9, 300, 1024) : c.width;
  const int64_t columns = heads * width;
  const cuda::HeadLayout layout{c.rows, columns + width, heads, width};
  const at::Tensor weight = c.draw({width}, c.type);
  const at::Tensor values = c.draw({c.rows, layout.stride}, c.type);
  const at::Tensor input = c.blank({c.rows * heads, width}, c.type);
  const at::Tensor expected = wide(values);
  cuda::head_norm(c.context, data(values), layout, data(weight), 0.25, 1, data(input));
  CHECK(wide(input).equal(ops::head_norm(kPlain, expected.narrow(1, 0, columns), wide(weight), 0.25, 1)));
  CHECK(c.agrees(values, expected));

  const at::Tensor gradient = c.draw({c.rows, layout.stride}, c.type);
  const at::Tensor d_expected = wide(gradient);
  const at::Tensor partials = c.blank({cuda::rms_norm_partials(c.rows * heads, width), width}, at::kFloat);
  cuda::head_norm_backward(c.context, data(gradient), layout, data(input), data(weight), 0.25, 1,
                           floats(partials));
  const Weight exact_weight{wide(weight), wide(weight) * 0};
  ops::head_norm_backward(kPlain, d_expected.narrow(1, 0, columns), wide(input), exact_weight, 0.25, 1);
  CHECK(c.agrees(gradient, d_expected));
  CHECK(c.agrees(partials.sum(0), exact_weight.gradient));
}

TEST_CASE("CUDA: RoPE") {
  Case c;
  shrink_grid();
  const bool forward = GENERATE(true, false);
  const int64_t head_width = (forward ? 3 : 2) * c.width;
  const at::Tensor qkv =
      c.draw({c.rows, 4 * head_width}, c.type);  // three heads that turn, and one that does not
  const at::Tensor cos = c.draw({c.rows, c.width}, at::kFloat);
  const at::Tensor sin = c.draw({c.rows, c.width}, at::kFloat);
  const at::Tensor expected = wide(qkv);
  (forward ? ops::rope : ops::rope_backward)(kPlain, expected, 3, head_width, {wide(cos), wide(sin)});
  cuda::rope(c.context, data(qkv), c.rows, 4 * head_width, 3, head_width, c.width, floats(cos), floats(sin),
             forward ? 1 : -1);
  CHECK(c.agrees(qkv, expected));
}

TEST_CASE("CUDA: SwiGLU") {
  Case c;
  shrink_grid();
  const auto [scale, form] = GENERATE(
      table<double, ops::Gate>({{1, {}}, {100, {}}, {3, ops::kTanhGelu}, {7, {1.702, 0, 7, 1, true}}}));
  const at::Tensor gate_up = c.draw({c.rows, 2 * c.width}, c.type, scale);
  const at::Tensor expected = wide(gate_up);
  const at::Tensor out = c.blank({c.rows, c.width}, c.type);
  cuda::swiglu(c.context, data(gate_up), c.rows, c.width, form, data(out));
  CHECK(c.agrees(out, ops::swiglu(kPlain, expected, form)));

  const at::Tensor d_out = c.draw({c.rows, c.width}, c.type);
  cuda::swiglu_backward(c.context, data(d_out), c.rows, c.width, form, data(gate_up));
  ops::swiglu_backward(kPlain, wide(d_out), expected, form);
  CHECK(c.agrees(gate_up, expected));
}

TEST_CASE("CUDA: SwiGLU with a scale for each row") {
  Case c;
  shrink_grid();
  const at::Tensor gate_up = c.draw({c.rows, 2 * c.width}, c.type), scales = c.draw({c.rows}, at::kFloat);
  const at::Tensor input = exact(gate_up), factors = exact(scales), d_out = c.draw({c.rows, c.width}, c.type);
  const at::Tensor expected =
      at::silu(input.slice(1, 0, c.width)) * input.slice(1, c.width) * factors.unsqueeze(1);
  expected.backward(wide(d_out));
  const at::Tensor out = c.blank({c.rows, c.width}, c.type), d_scales = c.blank({c.rows}, at::kFloat);
  cuda::swiglu(c.context, data(gate_up), c.rows, c.width, {}, data(out), floats(scales));
  cuda::swiglu_backward(c.context, data(d_out), c.rows, c.width, {}, data(gate_up), floats(scales),
                        floats(d_scales));
  CHECK(c.agrees(out, expected));
  CHECK(c.agrees(gate_up, input.grad()));
  CHECK(c.agrees(d_scales, factors.grad()));
}

TEST_CASE("CUDA: the gated norm of each head") {
  Case c;
  const int64_t heads = 23, width = std::min<int64_t>(c.width, cuda::kWidestGatedHead - c.width % 5),
                columns = heads * width;
  const at::Tensor x = c.draw({c.rows, columns}, c.type), weight = c.draw({width}, c.type);
  const at::Tensor gates = c.draw({c.rows, columns + 8}, c.type), gradient = c.draw(x.sizes(), c.type);
  const at::Tensor input = exact(x), gate = exact(gates), scale = exact(weight);
  const at::Tensor expected = at::rms_norm(input.view({-1, width}), {width}, scale, 0.25).view_as(x) *
                              at::silu(gate.slice(1, 0, columns));
  expected.backward(wide(gradient));

  const cuda::GatedNorm norm{
      {c.rows, gates.stride(0), heads, width}, data(x), data(gates), data(weight), 0.25};
  const at::Tensor out = c.blank(x.sizes(), c.type), d_gates = c.blank(gates.sizes(), c.type);
  const at::Tensor partials = c.blank({cuda::gated_norm_partials(norm.layout), width}, at::kFloat);
  d_gates.slice(1, columns).zero_();
  cuda::gated_norm(c.context, norm, data(out));
  cuda::gated_norm_backward(c.context, norm, data(gradient), data(d_gates), floats(partials));
  CHECK(c.agrees(out, expected));
  CHECK(c.agrees(gradient, input.grad()));
  CHECK(c.agrees(d_gates, gate.grad()));
  CHECK(c.agrees(partials.sum(0), scale.grad()));
}

TEST_CASE("CUDA: log-probs of capped logits") {
  Case c;
  shrink_grid();
  constexpr float kCap = 5;
  const at::Tensor logits = c.draw({c.rows, c.width}, c.type, GENERATE(3, 1e4)), input = exact(logits);
  const at::Tensor targets = c.draws({c.rows, c.width}).argmax(1), upstream = c.draw({c.rows}, at::kFloat);
  const at::Tensor expected =
      ((input / kCap).tanh() * kCap).log_softmax(1).gather(1, targets.unsqueeze(1)).squeeze(1);
  expected.backward(wide(upstream));
  const at::Tensor of_targets = c.blank({c.rows}, at::kFloat), log_sums = c.blank({c.rows}, at::kFloat);
  cuda::log_probs(c.context, data(logits), targets.data_ptr<int64_t>(), c.rows, c.width, c.width, kCap,
                  floats(of_targets), floats(log_sums));
  cuda::log_probs_backward(c.context, floats(upstream), targets.data_ptr<int64_t>(), floats(log_sums), c.rows,
                           c.width, c.width, kCap, data(logits));
  CHECK(c.agrees(of_targets, expected));
  CHECK(c.agrees(logits, input.grad()));
}

TEST_CASE("CUDA: dropout") {
  Case c;
  shrink_grid();
  const at::Tensor x = c.draw({c.rows, c.width}, c.type);
  const at::Tensor out = c.blank({c.rows, c.width}, c.type);
  const at::Tensor keys = at::arange(c.rows) * 2'000'000'011;
  cuda::dropout(c.context, data(x), keys.data_ptr<int64_t>(), c.rows, c.width, {0.3, 5}, data(out));
  CHECK(c.agrees(out, ops::dropout(kPlain, wide(x), keys, {0.3, 5})));
}

TEST_CASE("CUDA: log-probs of targets") {
  Case c;
  shrink_grid();
  const auto [scale, gap] = GENERATE(table<double, int64_t>({{3, 0}, {1e4, 0}, {3, 3}}));
  const at::Tensor buffer = c.blank({c.rows, c.width + gap}, c.type);
  const at::Tensor logits = buffer.narrow(1, 0, c.width).copy_(c.draws({c.rows, c.width}) * scale);
  const at::Tensor expected = wide(logits);
  const at::Tensor targets = c.draws({c.rows, c.width}).argmax(1);
  const at::Tensor of_targets = c.blank({c.rows}, at::kFloat);
  const at::Tensor log_sums = c.blank({c.rows}, at::kFloat);
  const auto score = [&] {
    cuda::log_probs(c.context, data(logits), targets.data_ptr<int64_t>(), c.rows, c.width, logits.stride(0),
                    0, floats(of_targets), floats(log_sums));
  };
  score();
  const ops::LogProbs plain = ops::log_probs(kPlain, expected, targets);
  CHECK(c.agrees(of_targets, plain.of_targets));
  CHECK(c.agrees(log_sums, plain.log_sums));

  const at::Tensor upstream = c.draw({c.rows}, at::kFloat);
  cuda::log_probs_backward(c.context, floats(upstream), targets.data_ptr<int64_t>(), floats(log_sums), c.rows,
                           c.width, logits.stride(0), 0, data(logits));
  ops::log_probs_backward(kPlain, wide(upstream), expected, targets, plain.log_sums);
  CHECK(c.agrees(logits, expected));

  logits[0][c.width - 1] = NAN;
  score();
  CHECK(std::isnan(of_targets[0].item<float>()));
}

TEST_CASE("CUDA: the gradient norm, and AdamW with a copy of the weights") {
  Case c;
  const int64_t size = c.rows * c.width;
  const auto flat = [&] { return c.draw({size}, at::kFloat); };
  const ops::AdamWState state{flat(), flat(), flat(), flat().abs_().add_(0.125)};
  const ops::AdamWState plain{wide(state.weight), wide(state.gradient), wide(state.first),
                              wide(state.second)};
  const auto norm = [&] {
    const at::Tensor partials = c.blank({cuda::square_partials(size)}, at::kDouble);
    cuda::sum_of_squares(c.context.stream, floats(state.gradient), size, partials.data_ptr<double>());
    return partials.sum().sqrt().item<double>();
  };
  CHECK(std::abs(norm() / ops::gradient_norm(kPlain, plain.gradient).item<double>() - 1) < 1e-6);

  const ops::AdamWStep step{0.5, 0.97, 0.9, 0.99, 0.2, 0.3, 0.01};
  const at::Tensor copy = c.type == at::kBFloat16 ? c.blank({size}, c.type) : at::Tensor();
  cuda::adamw(c.context, floats(state.weight), floats(state.gradient), floats(state.first),
              floats(state.second), data(copy), size, step);
  ops::adamw(kPlain, plain, step);
  CHECK(c.agrees(state.weight, plain.weight));
  CHECK(c.agrees(state.first, plain.first));
  CHECK(c.agrees(state.second, plain.second));
  if (copy.defined()) CHECK(copy.equal(state.weight.to(c.type)));
  CHECK(norm() == 0);

  state.gradient[size - 1] = NAN;
  CHECK(std::isnan(norm()));
}

TEST_CASE("CUDA: adding a clipped unit, and noise") {
  Case c;
  if (c.type != at::kFloat) return;
  const int64_t size = c.rows * c.width;
  const at::Tensor sum = c.draw({size}, at::kFloat), unit = c.draw({size}, at::kFloat);
  const at::Tensor plain = wide(sum);
  const at::Tensor factor = c.blank({1}, at::kFloat).fill_(0.25);
  ops::clip_and_add(kPlain, plain, wide(unit), 1e9, 0.25);
  cuda::add_and_zero(c.context.stream, floats(sum), floats(unit), size, floats(factor));
  CHECK(c.agrees(sum, plain));
  CHECK(unit.eq(0).all().item<bool>());
  cuda::add_and_zero(c.context.stream, floats(sum), floats(unit.fill_(NAN)), size, floats(factor.zero_()));
  CHECK(c.agrees(sum, plain));
  CHECK(unit.eq(0).all().item<bool>());

  // The block's number carries into its upper word.
  const Keystream stream{Keystream::key_from("a"), 0x0102030405060708};
  cuda::add_noise(c.context.stream, floats(sum), size, stream.key.data(), stream.nonce, UINT32_MAX - 1, 3);
  ops::add_noise(kPlain, plain, stream, UINT32_MAX - 1, 3);
  CHECK(c.agrees(sum, plain));
}

TEST_CASE("the emulator shows a missing barrier in one order of threads, and refuses a divergent one") {
  const auto neighbour_seen = [](bool reversed, bool barrier) {
    emulator::settings() = {.reversed = reversed};
    bool written = false;
    bool seen = false;
    emulator::run(1, 64, nullptr, {}, [&] {
      if (threadIdx.x == 0) written = true;
      if (barrier) __syncthreads();
      if (threadIdx.x == 63) seen = written;
    });
    return seen;
  };
  CHECK(neighbour_seen(true, true));
  CHECK(neighbour_seen(false, false));
  CHECK_FALSE(neighbour_seen(true, false));
  CHECK_THROWS(emulator::run(1, 64, nullptr, {}, [] {
    if (threadIdx.x < 32) __syncthreads();
  }));
}

}  // namespace
}  // namespace prefopt::test
