#include "support/sampling.h"

#include <ATen/ops/tensor.h>

#include "train/infer/sampling.h"

namespace prefopt::test {
namespace {

using Shares = std::array<double, 4>;

TEST_CASE("tokens are drawn as the temperature and top-p define") {
  const auto [sampling, expected] = GENERATE(table<Sampling, Shares>({
      {Sampling{0, 1}, Shares{0, 1, 0, 0}},
      {Sampling{1, 1}, Shares{0.1, 0.4, 0.2, 0.3}},
      {Sampling{0.5, 1}, Shares{1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}},
      {Sampling{1, 0.65}, Shares{0, 4 / 7.0, 0, 3 / 7.0}},
      {Sampling{0.5, 0.85}, Shares{0, 16 / 29.0, 4 / 29.0, 9 / 29.0}},
      {Sampling{1, 1e-9}, Shares{0, 1, 0, 0}},
      {Sampling{1e-300, 1}, Shares{0, 1, 0, 0}},
  }));
  const at::Tensor logits = at::tensor({1.0F, 4.0F, 2.0F, 3.0F}).log().unsqueeze(0);
  constexpr int kDraws = 20'000;
  std::vector<ops::Draw> draws(kDraws);
  for (Random random(1, 0); ops::Draw& draw : draws) draw.uniform = random.uniform();
  Shares counts{};
  for (const ops::PickedToken picked :
       ops::pick_tokens(ops::Kernels::cpu, logits, draws, sampling.temperature, sampling.top_p))
    ++counts.at(picked.id);
  for (size_t id = 0; id < counts.size(); ++id) {
    CAPTURE(sampling.temperature, sampling.top_p, id);
    CHECK(std::abs(counts[id] / kDraws - expected[id]) <=
          4 * std::sqrt(expected[id] * (1 - expected[id]) / kDraws));
  }
}

TEST_CASE("a picked token and its log-prob follow their definition") {
  check_sampling(ops::Kernels::cpu, GENERATE(at::kFloat, at::kBFloat16), GENERATE(1, 7, 2053));
}

}  // namespace
}  // namespace prefopt::test
