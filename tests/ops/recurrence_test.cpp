#include "support/recurrence.h"

namespace prefopt::test {
namespace {

TEST_CASE("the convolution and the delta rule follow their formulas along any tree") {
  const ops::Kernels kernels = GENERATE(ops::Kernels::plain, ops::Kernels::cpu);
  Random random(3, 0);
  for (int round = 0; round < 16; ++round) {
    const at::ScalarType type = round % 4 == 3 ? at::kBFloat16 : at::kFloat;
    CAPTURE(kernels, round);
    check_convolution(kernels, type, random);
    check_delta_rule(kernels, type, random);
  }
}

TEST_CASE("a NaN under one root reaches no other through a recurrence") {
  const ops::Kernels kernels = GENERATE(ops::Kernels::plain, ops::Kernels::cpu);
  const ops::TokenTree tree(at::tensor(previous_tokens(std::vector<Sequence>{{0, 3}, {3, 3}, {6, 3}})), 4,
                            ops::TokenTree::chunk_size_for(kernels));
  const ops::DeltaHeads heads{1, 1, 4, 4};
  Draws draws;
  const ops::DeltaInputs in{draws({9, heads.qkv()}), -draws({9, 1}).abs(), draws({9, 1}).sigmoid()};
  in.qkv.slice(0, 3, 6).fill_(NAN);
  const Weight weight{draws({heads.qkv(), 1, 4}), {}};
  const at::Tensor out = ops::delta_rule(kernels, in, heads, tree), d_x = in.qkv.clone();
  const ops::DeltaInputs gradients = ops::delta_rule_backward(kernels, out, in, heads, tree);
  ops::convolution_backward(kernels, in.qkv, in.qkv, weight, tree, d_x);
  for (const at::Tensor& result : {out, gradients.qkv, gradients.beta, gradients.log_decay, d_x,
                                   ops::convolution(kernels, in.qkv, weight.value, tree)})
    CHECK(result.isfinite().all(1).equal(in.qkv.isfinite().all(1)));
}

}  // namespace
}  // namespace prefopt::test
