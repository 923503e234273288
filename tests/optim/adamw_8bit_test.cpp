#include <catch2/generators/catch_generators_range.hpp>
#include <hwy/targets.h>

#include "support/moments.h"

namespace prefopt::test {
namespace {

TEST_CASE("8-bit AdamW follows the formula, and rounds to bitsandbytes' nearest code") {
  const int64_t target = GENERATE(int64_t{0}, from_range(hwy::SupportedAndGeneratedTargets()));
  const at::ScalarType type = GENERATE(at::kFloat, at::kBFloat16);
  CAPTURE(target, type);
  hwy::SetSupportedTargetsForTest(target);
  check_adamw_8bit(target == 0 ? ops::Kernels::plain : ops::Kernels::cpu, type);
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("a small gradient beside a large one does not make a later step leap") {
  // A rare token's row of the embedding: one gradient, and then none.
  const ops::Kernels kernels = GENERATE(ops::Kernels::plain, ops::Kernels::cpu);
  const ops::AdamWState state{
      at::zeros({256}), at::full({256}, 1e-4), at::zeros({256}, at::kByte), at::zeros({256}, at::kByte), {},
      at::zeros({1}),   at::zeros({1})};
  state.gradient[0] = 1;
  for (const double step : {1.0, 2.0, 3.0})
    ops::adamw(kernels, state,
               {1, 1, 0.9, 0.999, 1 / (1 - std::pow(0.9, step)), std::sqrt(1 - std::pow(0.999, step)), 1e-8});
  // At a rate of 1, AdamW moves each weight by 1, 0.67 and 0.52. With a second moment rounded to 0, it is
  // thousands.
  CHECK(state.weight.abs().max().item<double>() < 2.2);
}

}  // namespace
}  // namespace prefopt::test
