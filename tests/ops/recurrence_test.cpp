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
  check_roots_stay_apart(kernels);
}

}  // namespace
}  // namespace prefopt::test
