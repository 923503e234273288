#pragma once

#include <ATen/ops/cat.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include "base/random.h"
#include "data/stream/segment.h"
#include "model/ops/recurrent/convolution.h"
#include "model/ops/recurrent/delta_rule.h"
#include "support/tensors.h"

// The recurrent ops against autograd through their formulas, a token at a time in float64.
namespace prefopt::test {

/// A forest whose segments have lengths around those of a convolution and of both sizes of chunk.
inline ops::TokenTree random_tree(Random& random, ops::Kernels kernels) {
  constexpr std::array<int64_t, 10> kLengths{1, 1, 1, 2, 3, 5, 31, 32, 64, 65};
  std::vector<Segment> segments;
  for (int64_t begin = 0, left = 1 + static_cast<int64_t>(random.below(7)); left > 0; --left) {
    int64_t parent = std::ssize(segments) - 1;
    while (parent >= 0 && random.below(2) == 0) parent = segments[parent].parent;
    begin += segments.emplace_back(Segment{begin, kLengths[random.below(kLengths.size())], parent}).length;
  }
  const std::vector<Sequence> sequences = sequences_of(segments);
  return ops::TokenTree::upload(previous_tokens(sequences), std::ssize(sequences),
                                ops::TokenTree::chunk_size_for(kernels), at::kCPU);
}

inline double limit_for(at::ScalarType type) { return type == at::kFloat ? 1e-5 : 0x1p-8; }

inline void check_convolution(ops::Kernels kernels, at::ScalarType type, Random& random) {
  const ops::TokenTree tree = random_tree(random, kernels);
  const int64_t tokens = tree.previous.size(0);
  const int64_t channels = std::array{1, 9, 16, 520}[random.below(4)];
  const int64_t taps = std::array{1, 4, 4, 8}[random.below(4)];
  Draws draws;
  const at::Tensor x = draws({tokens, channels + 8}).to(type).narrow(1, 0, channels);
  const at::Tensor d_out = draws({tokens, channels}).to(type), earlier = draws({channels, 1, taps});
  const Weight weight{draws({channels, 1, taps}).to(type), earlier.clone()};

  const auto activation = taps % 2 == 0 ? ops::Activation::silu : ops::Activation::none;
  const at::Tensor exact_x = exact(x), exact_weight = exact(weight.value);
  std::vector<at::Tensor> rows;
  for (int64_t token = 0; token < tokens; ++token) {
    at::Tensor sum = exact_x[token] * 0;
    for (int64_t tap = taps - 1, read = token; tap >= 0 && read < tokens;
         --tap, read = tree.previous[read].item<int64_t>())
      sum = sum + exact_x[read] * exact_weight.select(2, tap).squeeze(1);
    rows.push_back(activation == ops::Activation::silu ? at::silu(sum) : sum);
  }
  const at::Tensor expected = at::stack(rows);
  expected.backward(d_out.to(at::kDouble));

  const at::Tensor d_x = x.new_full({tokens, channels + 8}, NAN).narrow(1, 0, channels);
  ops::convolution_backward(kernels, d_out, x, weight, tree, d_x, activation);
  CAPTURE(tokens, channels, taps);
  CHECK(error_of(ops::convolution(kernels, x, weight.value, tree.previous, activation), expected) <
        limit_for(type));
  CHECK(error_of(d_x, exact_x.grad()) < limit_for(type));
  CHECK(error_of(weight.gradient - earlier, exact_weight.grad()) < 1e-5);
}

inline at::Tensor delta_rule_by_token(const ops::DeltaInputs& in, const ops::DeltaHeads& heads,
                                      const at::Tensor& previous) {
  const int64_t tokens = previous.size(0);
  std::vector<at::Tensor> states(tokens + 1,
                                 in.qkv.new_zeros({heads.value, heads.key_width, heads.value_width})),
      rows;
  for (int64_t token = 0; token < tokens; ++token) {
    const auto parts = in.qkv[token].split_with_sizes({heads.keys(), heads.keys(), heads.values()});
    const auto column = [&](const at::Tensor& part) {
      return part.view({heads.key, -1, 1}).repeat_interleave(heads.value / heads.key, 0);
    };
    const at::Tensor decayed =
        states[previous[token].item<int64_t>()] * in.log_decay[token].exp().view({-1, 1, 1});
    const at::Tensor error = parts[2].view({heads.value, 1, -1}) - (decayed * column(parts[1])).sum(1, true);
    states[token] = decayed + in.beta[token].view({-1, 1, 1}) * column(parts[1]) * error;
    rows.push_back((states[token] * column(parts[0])).sum(1).flatten());
  }
  return at::stack(rows);
}

inline void check_delta_rule(ops::Kernels kernels, at::ScalarType type, Random& random) {
  const ops::TokenTree tree = random_tree(random, kernels);
  const int64_t tokens = tree.previous.size(0);
  const ops::DeltaHeads heads =
      std::array<ops::DeltaHeads, 3>{{{1, 1, 3, 1}, {1, 2, 72, 33}, {2, 2, 32, 32}}}[random.below(3)];
  Draws draws;
  // Some decays wipe the state, and a run of equal keys makes the triangular system as hard as it gets.
  const at::Tensor qkv = draws({tokens, heads.qkv()});
  const at::Tensor keys = qkv.narrow(1, heads.keys(), heads.keys()).unflatten(1, {heads.key, -1});
  if (random.below(3) == 0) keys.copy_(keys[0].clone());
  keys.div_(keys.square().sum(2, true).sqrt());
  const at::Tensor log_decay =
      draws({tokens, heads.value}).mul(2).exp().mul(random.below(2) == 0 ? -1e-3 : -1);
  const ops::DeltaInputs in{qkv.to(type), log_decay, draws({tokens, heads.value}).mul(3).sigmoid()};
  const at::Tensor d_out = draws({tokens, heads.values()}).to(type);

  const ops::DeltaInputs exact_in{exact(in.qkv), exact(in.log_decay), exact(in.beta)};
  const at::Tensor expected = delta_rule_by_token(exact_in, heads, tree.previous);
  expected.backward(d_out.to(at::kDouble));

  const ops::DeltaInputs gradients = ops::delta_rule_backward(kernels, d_out, in, heads, tree);
  CAPTURE(tokens, heads.key_width);
  CHECK(error_of(ops::delta_rule(kernels, in, heads, tree), expected) < limit_for(type));
  CHECK(error_of(gradients.qkv, exact_in.qkv.grad()) < limit_for(type));
  CHECK(error_of(gradients.log_decay, exact_in.log_decay.grad()) < 1e-4);
  CHECK(error_of(gradients.beta, exact_in.beta.grad()) < 1e-5);
}

/// Checks that a NaN under one root reaches no other.
inline void check_roots_stay_apart(ops::Kernels kernels) {
  const auto tree = ops::TokenTree::upload(previous_tokens(std::vector<Sequence>{{0, 3}, {3, 3}, {6, 3}}), 4,
                                           ops::TokenTree::chunk_size_for(kernels), at::kCPU);
  const ops::DeltaHeads heads{1, 1, 4, 4};
  Draws draws;
  const ops::DeltaInputs in{draws({9, heads.qkv()}), -draws({9, 1}).abs(), draws({9, 1}).sigmoid()};
  in.qkv.slice(0, 3, 6).fill_(NAN);
  const Weight weight{draws({heads.qkv(), 1, 4}), {}};
  const at::Tensor out = ops::delta_rule(kernels, in, heads, tree), d_x = in.qkv.clone();
  const ops::DeltaInputs gradients = ops::delta_rule_backward(kernels, out, in, heads, tree);
  ops::convolution_backward(kernels, in.qkv, in.qkv, weight, tree, d_x);
  for (const at::Tensor& result : {out, gradients.qkv, gradients.beta, gradients.log_decay, d_x,
                                   ops::convolution(kernels, in.qkv, weight.value, tree.previous)})
    CHECK(result.isfinite().all(1).equal(in.qkv.isfinite().all(1)));
}

}  // namespace prefopt::test
