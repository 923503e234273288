#pragma once

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "model/ops/head/divergence.h"
#include "support/tensors.h"

namespace prefopt::test {

/// Checks both heads and their divergence against autograd in float64, in several chunks, with a teacher that
/// has another width and more ids.
inline void check_divergence(ops::Kernels kernels, at::ScalarType type) {
  const double beta = GENERATE(0.0, 0.3, 1.0);
  const auto [ids, cap, temperature] =
      GENERATE(table<int64_t, double, double>({{3, 0, 1}, {1027, 4, 2}, {2304, 0, 0.5}}));
  CAPTURE(beta, ids);
  constexpr int64_t kRows = 5;
  Draws draws;
  const auto draw = [&](int64_t rows, int64_t width) {
    return (draws({rows, width}) * 0.5).to(at::kBFloat16).to(type);
  };
  const at::Tensor states = draw(kRows, 16), weight = draw(ids + 2, 16), upstream = draws({kRows});
  const ops::TeacherLogits teacher{draw(kRows, 24), draw(ids, 24), 1.5 * cap, beta};

  const at::Tensor exact_states = exact(states), exact_weight = exact(weight);
  const auto probabilities = [&, hot = temperature](const at::Tensor& logits, double its_cap) {
    return ((its_cap > 0 ? its_cap * (logits / its_cap).tanh() : logits) / hot).softmax(1);
  };
  const at::Tensor p = probabilities(temperature * exact_states.mm(exact_weight.narrow(0, 0, ids).t()), cap);
  const at::Tensor q =
      probabilities(teacher.states.to(at::kDouble).mm(teacher.weight.to(at::kDouble).t()), teacher.cap);
  const auto kl = [](const at::Tensor& from, const at::Tensor& to) {
    return (from * (from / to).log()).sum(1);
  };
  const at::Tensor m = (1 - beta) * p + beta * q;
  const at::Tensor expected = beta == 0   ? kl(q, p)
                              : beta == 1 ? kl(p, q)
                                          : beta * kl(q, m) + (1 - beta) * kl(p, m);
  expected.backward(upstream.to(at::kDouble));

  const at::Tensor sink = at::zeros(weight.sizes()), figures = at::full({kRows, 3}, NAN),
                   alone = figures.clone();
  const ops::StudentLogits student{states, {weight, sink}, cap, temperature};
  const int64_t budget = 4 * (ids + 8) * states.element_size();
  CHECK_FALSE(ops::compare_heads(kernels, student, teacher, budget, {}, alone).defined());
  const at::Tensor d_states = ops::compare_heads(kernels, student, teacher, budget, upstream, figures);
  const double tolerance = type == at::kFloat ? 1e-5 : 3e-2;
  CHECK(alone.equal(figures));
  CHECK(error_of(figures.select(1, 0), expected) < tolerance);
  CHECK(error_of(figures.select(1, 1), kl(q, p)) < tolerance);
  CHECK(error_of(d_states, exact_states.grad()) < tolerance);
  CHECK(error_of(sink, exact_weight.grad()) < tolerance);
  if (type == at::kFloat) CHECK(figures.select(1, 2).eq(1).equal(p.argmax(1).eq(q.argmax(1))));

  // A model agrees with itself.
  ops::compare_heads(kernels, {states, {weight, {}}, cap}, {states, weight, cap, beta}, budget, {}, figures);
  CHECK(figures.narrow(1, 0, 2).abs().max().item<double>() < 1e-6);
  CHECK(figures.select(1, 2).eq(1).all().item<bool>());
}

}  // namespace prefopt::test
