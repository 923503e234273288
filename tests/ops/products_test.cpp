// The ops that are built on GEMMs, against dense float64 formulas differentiated by autograd.

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>
#include <hwy/targets.h>

#include <cmath>
#include <numeric>

#include "base/random.h"
#include "model/ops/attention/attention.h"
#include "model/ops/cpu/gemm.h"
#include "model/ops/head/head.h"
#include "model/ops/linear/dropout.h"
#include "model/ops/linear/linear.h"
#include "model/ops/linear/matmul.h"
#include "support/tensors.h"

namespace prefopt::test {
namespace {

using ops::Kernels;
constexpr double kTolerance = 5e-6;

TEST_CASE("a projection adds its gradients in place") {
  const Kernels kernels = GENERATE(Kernels::plain, Kernels::cpu);
  const int64_t rows = GENERATE(1, 37);
  const int64_t inputs = GENERATE(1, 19);
  const int64_t outputs = GENERATE(1, 65);
  Draws draw;
  const ops::Projection projection{{draw({outputs, inputs}), draw({outputs, inputs})},
                                   {draw({outputs}), draw({outputs})}};
  const at::Tensor x = draw({rows, inputs});
  const at::Tensor d_out = draw({rows, outputs});
  const at::Tensor d_weight = projection.weight.gradient + d_out.to(at::kDouble).t().mm(x.to(at::kDouble));
  const at::Tensor d_bias = projection.bias.gradient + d_out.to(at::kDouble).sum(0);
  const at::Tensor weight = projection.weight.value.to(at::kDouble);

  CHECK(error_of(ops::linear(kernels, x, projection),
                 x.to(at::kDouble).mm(weight.t()) + projection.bias.value) < kTolerance);
  CHECK(error_of(ops::linear_backward(kernels, d_out, x, projection), d_out.to(at::kDouble).mm(weight)) <
        kTolerance);
  CHECK(error_of(projection.weight.gradient, d_weight) < kTolerance);
  CHECK(error_of(projection.bias.gradient, d_bias) < kTolerance);
}

TEST_CASE("a frozen projection with low-rank updates of some outputs") {
  const Kernels kernels = GENERATE(Kernels::plain, Kernels::cpu);
  const int64_t rows = GENERATE(1, 37);
  const int64_t rank = GENERATE(1, 3);
  const int64_t outputs = GENERATE(1, 6);
  const bool drops = GENERATE(false, true);
  const bool keeps = GENERATE(false, true);
  Draws draw;
  const auto factor = [&](int64_t height, int64_t width) {
    return Weight{draw({height, width}), at::zeros({height, width})};
  };
  // Two modules, with outputs before, between and after them that have no update.
  const ops::LowRank update{factor(2 * rank, 19),
                            {{factor(outputs, rank), 2}, {factor(4, rank), outputs + 3}},
                            1.5,
                            ops::DropoutMask(0.4, 1)};
  const ops::Projection projection{{draw({outputs + 9, 19}), {}}, {}, {update}};
  const at::Tensor keys = drops ? at::arange(rows) : at::Tensor();
  const at::Tensor x = draw({rows, 19});
  const at::Tensor d_out = draw({rows, outputs + 9});

  const at::Tensor input = exact(x), down = exact(update.down.value);
  const at::Tensor first = exact(update.ups[0].weight.value), second = exact(update.ups[1].weight.value);
  const at::Tensor left = drops ? input * ops::dropout(Kernels::plain, x * 0 + 1, keys, {0.4, 1}) : input;
  const at::Tensor expected =
      input.mm(projection.weight.value.t().to(at::kDouble)) +
      at::constant_pad_nd(1.5 * left.mm(down.slice(0, 0, rank).t()).mm(first.t()), {2, 7}) +
      at::constant_pad_nd(1.5 * left.mm(down.slice(0, rank).t()).mm(second.t()), {outputs + 3, 2});
  expected.backward(d_out.to(at::kDouble));

  ops::Bottlenecks kept;
  CHECK(error_of(ops::linear(kernels, x, projection, keys, keeps ? &kept : nullptr), expected) < kTolerance);
  CHECK(error_of(ops::linear_backward(kernels, d_out, x, projection, keys, kept), input.grad()) < kTolerance);
  CHECK(error_of(update.down.gradient, down.grad()) < kTolerance);
  CHECK(error_of(update.ups[0].weight.gradient, first.grad()) < kTolerance);
  CHECK(error_of(update.ups[1].weight.gradient, second.grad()) < kTolerance);
}

TEST_CASE("each privacy unit's gradient comes from its own rows alone, batched or not") {
  const auto [kernels, counts, is_batched] =
      GENERATE(table<Kernels, std::vector<int64_t>, bool>({{Kernels::cpu, {3, 1, 7, 2}, false},
                                                           {Kernels::cuda, {3, 1, 7, 2}, true},
                                                           {Kernels::cuda, {1, 1, 10, 1}, false}}));
  const ops::UnitTokens units(counts, kernels, at::kCPU);
  CHECK(units.is_batched() == is_batched);
  Draws draw;
  const at::Tensor d_out = draw({13, 5});
  const at::Tensor x = draw({13, 6});
  x[counts[0]].fill_(NAN);  // the second unit's only row
  const at::Tensor before = draw({4, 64});
  const at::Tensor sinks = before.clone();
  const Weight weight{{}, sinks[0].narrow(0, 8, 30).view({5, 6}), 64};
  units.add_gradient(kernels, weight, units.arrange_masked(d_out), units.arrange(x));

  for (const int64_t unit : {0, 2, 3}) {
    const auto own = [&](const at::Tensor& rows) {
      return rows.split_with_sizes(counts)[unit].to(at::kDouble);
    };
    CHECK(error_of(sinks[unit] - before[unit],
                   at::constant_pad_nd(own(d_out).t().mm(own(x)).flatten(), {8, 26})) < kTolerance);
  }
}

TEST_CASE("the head gives one result within any budget") {
  constexpr int64_t kRows = 23;
  const auto [vocabulary, stride] = GENERATE(table<int64_t, int64_t>({{301, 304}, {304, 304}, {5, 8}}));
  const int64_t row_bytes = stride * int64_t{sizeof(float)};
  const int64_t budget = GENERATE(1, 5, 23, 1000) * row_bytes;
  Draws draw;
  const at::Tensor hidden = draw({kRows, 7});
  const Weight weight{draw({vocabulary, 7}), at::zeros({vocabulary, 7})};
  const at::Tensor targets = draw({kRows, vocabulary}).argmax(1);
  const at::Tensor upstream = draw({kRows});
  const at::Tensor x = exact(hidden);
  const at::Tensor w = exact(weight.value);
  const at::Tensor expected = x.mm(w.t()).log_softmax(1).gather(1, targets.unsqueeze(1)).squeeze(1);
  expected.backward(upstream.to(at::kDouble));

  ops::HeadPass pass(GENERATE(Kernels::plain, Kernels::cpu), hidden, weight, targets, budget);
  CHECK(pass.buffer_bytes() == std::min(budget, kRows * row_bytes));
  CHECK(error_of(pass.log_probs(), expected) < kTolerance);
  const at::Tensor d_hidden = std::move(pass).backward(upstream);
  CHECK(error_of(d_hidden, x.grad()) < kTolerance);
  CHECK(error_of(weight.gradient, w.grad()) < kTolerance);
}

/// Checks both kinds of attention on the CPU against autograd in float64. `texts` has, for each token, the
/// tokens of the text that ends with it.
void check_attention(const std::vector<Sequence>& sequences, const std::vector<std::vector<int64_t>>& texts,
                     const ops::Heads& heads) {
  const int64_t tokens = std::ssize(texts);
  const at::Tensor mask = at::zeros({tokens, tokens}, at::kDouble).fill_(-INFINITY);
  for (int64_t query = 0; std::span<const int64_t> text : texts) {
    if (heads.window > 0) text = text.last(std::min<size_t>(text.size(), heads.window));
    for (const int64_t key : text) mask.data_ptr<double>()[query * tokens + key] = 0;
    ++query;
  }
  Draws draw;
  const at::Tensor qkv = draw({tokens, (heads.query + 2 * heads.key_value) * heads.width});
  const at::Tensor d_out = draw({tokens, heads.query * heads.width});
  const at::Tensor input = exact(qkv);
  const auto parts = input.view({tokens, -1, heads.width})
                         .transpose(0, 1)
                         .split_with_sizes({heads.query, heads.key_value, heads.key_value});
  const auto for_each_query = [&](const at::Tensor& part) {
    return part.repeat_interleave(heads.query / heads.key_value, 0);
  };
  const at::Tensor scores = parts[0].bmm(for_each_query(parts[1]).transpose(1, 2)) * heads.scale + mask;
  const at::Tensor expected = scores.softmax(2).bmm(for_each_query(parts[2])).transpose(0, 1).flatten(1);
  expected.backward(d_out.to(at::kDouble));

  for (const auto make : {ops::sequence_attention, ops::tiled_attention}) {
    const auto attention = make(sequences, heads);
    const ops::Attended attended = attention->forward(qkv);
    CHECK(error_of(attended.out, expected) < kTolerance);
    CHECK(error_of(attention->backward(d_out, qkv, attended), input.grad()) < kTolerance);
  }
}

TEST_CASE("an answer attends to its prompt and itself, within the window, and to nothing else") {
  // The last two are longer than the kernel's blocks.
  const std::vector<Sequence> sequences{{0, 5}, {5, 3, {{0, 2}}}, {8, 1, {{0, 2}}},
                                        {9, 1}, {10, 600},        {610, 70, {{10, 550}}}};
  const auto [key_heads, window] = GENERATE(
      table<int64_t, int64_t>({{1, 0}, {2, 0}, {6, 0}, {2, 1}, {2, 3}, {2, 40}, {2, 580}, {2, 620}}));
  std::vector<std::vector<int64_t>> texts;
  for (const auto& [begin, length, prefix] : sequences) {
    std::vector<int64_t> text(prefix.empty() ? 0 : prefix[0].length);
    if (!prefix.empty()) std::iota(text.begin(), text.end(), prefix[0].begin);
    for (int64_t token = begin; token < begin + length; ++token) {
      text.push_back(token);
      texts.push_back(text);
    }
  }
  check_attention(sequences, texts,
                  {6, key_heads, key_heads == 1 ? 67 : 10, key_heads == 1 ? 0.1 : 0.25, window});
}

TEST_CASE("in any tree of segments, a token attends to its ancestors and its own segment") {
  Random random(7, 0);
  for (int round = 0; round < 40; ++round) {
    std::vector<Segment> segments;
    std::vector<std::vector<int64_t>> texts, text_after;
    for (int64_t index = 0; index < 9; ++index) {
      int64_t parent = index - 1;
      while (parent != Segment::kNoParent && random.below(2) == 0) parent = segments[parent].parent;
      const auto length = static_cast<int64_t>(index == 0 ? 3
                                                          : random.below(round % 8 == 0   ? 200
                                                                         : round % 2 == 0 ? 30
                                                                                          : 5));
      segments.push_back({std::ssize(texts), length, parent});
      std::vector<int64_t> text = parent == Segment::kNoParent ? std::vector<int64_t>() : text_after[parent];
      for (int64_t count = 0; count < length; ++count) {
        text.push_back(std::ssize(texts));
        texts.push_back(text);
      }
      text_after.push_back(text);
    }
    CAPTURE(round);
    check_attention(sequences_of(segments), texts,
                    {4, 2, 6, 0.3, round % 3 == 0 ? 0 : 2 + round % 7 * (round % 4 == 0 ? 20 : 1)});
  }
}

TEST_CASE(
    "the attention kernel agrees with its plain version on every instruction set, and on any count of "
    "threads") {
  const std::vector<Sequence> sequences{{0, 131}, {131, 33, {{0, 97}}}, {164, 1, {{0, 97}}}, {165, 32}};
  const ops::Heads heads{4, 2, 13, 1, GENERATE(0, 37)};
  Draws draw;
  const at::Tensor qkv = draw({197, 8 * heads.width});
  const at::Tensor d_out = draw({197, 4 * heads.width});
  const auto plain = ops::sequence_attention(sequences, heads);
  const ops::Attended expected = plain->forward(qkv.to(at::kDouble));
  const at::Tensor d_expected = plain->backward(d_out.to(at::kDouble), qkv.to(at::kDouble), expected);
  const auto tiled = ops::tiled_attention(sequences, heads);
  const auto gradient_on = [&](int threads) {
    const int before = at::get_num_threads();
    at::set_num_threads(threads);
    at::Tensor d_qkv = tiled->backward(d_out, qkv, tiled->forward(qkv));
    at::set_num_threads(before);
    return d_qkv;
  };
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    CHECK(error_of(tiled->forward(qkv).out, expected.out) < kTolerance);
    CHECK(error_of(gradient_on(1), d_expected) < kTolerance);
    CHECK(gradient_on(3).equal(gradient_on(1)));
    // A broken query must not pass for a sound one.
    const at::Tensor broken = qkv.clone();
    broken[140][0] = NAN;
    CHECK(tiled->forward(broken).out[140][0].isnan().item<bool>());
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("oneDNN's bf16 GEMM sums in float32, with or without the instructions for it") {
  if (ops::cpu::describe_onednn().empty()) SKIP("this build has no oneDNN");
  const bool turns_left = GENERATE(false, true);
  const bool turns_right = GENERATE(false, true);
  const bool accumulates = GENERATE(false, true);
  Draws draw;
  const auto factor = [&](int64_t rows, int64_t columns, bool turned) {
    const at::Tensor wider =
        draw({turned ? columns : rows, (turned ? rows : columns) + 3}).to(at::kBFloat16).slice(1, 3);
    return turned ? wider.t() : wider;
  };
  const at::Tensor a = factor(37, 700, turns_left), b = factor(700, 21, turns_right);
  const at::Tensor out = draw({37, 30}).slice(1, 9);
  const at::Tensor expected =
      out.to(at::kDouble).addmm(a.to(at::kDouble), b.to(at::kDouble), accumulates ? 1 : 0, 0.5);
  REQUIRE(ops::cpu::onednn_gemm(out, a, b, accumulates, 0.5));
  CHECK(error_of(out, expected) < 1e-6);
}

TEST_CASE("a batch-invariant product is right, and a token's bits do not depend on the other tokens") {
  const int64_t tokens = GENERATE(1, 5, 41);
  const int64_t depth = GENERATE(3, 75);
  const int64_t outputs = GENERATE(1, 203);
  const bool accumulate = GENERATE(false, true);
  Draws draws;
  const at::Tensor x = draws({tokens, depth + 2}).narrow(1, 1, depth), weight = draws({outputs, depth});
  const at::Tensor start = accumulate ? draws({tokens, outputs + 3}) : x.new_full({tokens, outputs + 3}, NAN);
  const ops::BatchInvariance invariance;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    const at::Tensor whole = start.clone().narrow(1, 2, outputs),
                     single = start.clone().narrow(1, 2, outputs);
    ops::matmul_into(Kernels::cpu, whole, x, weight.t(), accumulate, 0.5);
    for (int64_t token = 0; token < tokens; ++token)
      ops::matmul_into(Kernels::cpu, single.narrow(0, token, 1), x.narrow(0, token, 1), weight.t(),
                       accumulate, 0.5);
    const at::Tensor product = 0.5 * x.to(at::kDouble).mm(weight.to(at::kDouble).t());
    CHECK(error_of(whole, accumulate ? product + start.narrow(1, 2, outputs) : product) < kTolerance);
    CHECK(whole.equal(single));
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace prefopt::test
