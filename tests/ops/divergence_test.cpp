#include "support/divergence.h"

#include <catch2/generators/catch_generators_range.hpp>
#include <hwy/targets.h>

#include "model/teacher_states.h"

namespace prefopt::test {
namespace {

TEST_CASE("the divergence from a teacher and its gradient follow their formulas") {
  const int64_t target = GENERATE(int64_t{0}, from_range(hwy::SupportedAndGeneratedTargets()));
  hwy::SetSupportedTargetsForTest(target);
  check_divergence(target == 0 ? ops::Kernels::plain : ops::Kernels::cpu,
                   GENERATE(at::kFloat, at::kBFloat16));
  hwy::SetSupportedTargetsForTest(0);
}

TEST_CASE("a teacher's states come back in any order, and a private run's are not on the disk in the clear") {
  const bool is_secret = GENERATE(false, true);
  Draws draws;
  const at::Tensor rows = draws({6, 5});
  TeacherStates states({{}, draws({9, 5})}, is_secret);
  states.append(draws({2, 5}));
  states.truncate(0);
  const at::Tensor written = rows.clone();
  for (const at::Tensor& part : written.split(4)) states.append(part);
  CHECK(written.eq(rows).any().item<bool>() == !is_secret);
  const at::Tensor read = states.read(std::vector<int64_t>{3, 4, 5, 0}, 6).states;
  CHECK(read.narrow(0, 0, 3).equal(rows.narrow(0, 3, 3)));
  CHECK(read[3].equal(rows[0]));
  CHECK(read.narrow(0, 4, 2).eq(0).all().item<bool>());
  CHECK_THROWS_WITH(states.require_room(int64_t{1} << 55), Catch::Matchers::ContainsSubstring("set TMPDIR"));
}

}  // namespace
}  // namespace prefopt::test
