#include "train/selftest/selftest.h"

#include <sstream>

#include "config/options/config_file.h"
#include "model/device/gpu.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

void check_selftest_on(const std::string& device) {
  TrainingConfig training = default_config().training;
  training.device = parse_choice<Device>(device);
  std::ostringstream table;
  const bool passed = print_selftest(table, ops::Backend::choose(training), false);
  INFO(table.str());
  CHECK(passed);
}

TEST_CASE("the self-test passes on the CPU", "[gpu rehearsal][slow]") { check_selftest_on("cpu"); }

TEST_CASE("the self-test passes on a GPU", "[gpu]") {
  if (!gpu::unavailable_reason().empty()) SKIP(gpu::unavailable_reason());
  check_selftest_on("cuda");
}

TEST_CASE("a check that throws gets its row, and hides no other") {
  const selftest::Check broken{"broken", [](selftest::Inputs&, int64_t, int64_t) -> selftest::Trial {
                                 throw RunError("no such kernel\nand a stack trace");
                               }};
  const selftest::Check sound{"sound", [](selftest::Inputs& in, int64_t rows, int64_t) -> selftest::Trial {
                                return {[values = in.floats({rows})] { return std::vector{values}; }};
                              }};
  std::ostringstream table;
  CHECK_FALSE(print_checks(table, {}, {broken, sound}, false));
  CHECK(table.str() ==
        "broken                    bf16    FAILED: no such kernel\n"
        "sound                     bf16    0.0e+00    1e-02  ok\n"
        "broken                    fp32    FAILED: no such kernel\n"
        "sound                     fp32    0.0e+00    1e-04  ok\n");
}

TEST_CASE("a GPU has a rating only if it is that very card") {
  CHECK(ops::rated_flops("NVIDIA A100-SXM4-80GB", at::kBFloat16) == 312e12);
  CHECK(ops::rated_flops("NVIDIA H100 80GB HBM3", at::kBFloat16) == 989e12);
  CHECK(ops::rated_flops("NVIDIA H100 PCIe", at::kFloat) == 51e12);
  for (const char* other : {"NVIDIA RTX A1000", "NVIDIA A10", "NVIDIA H100 80GB HBM3 MIG 1g.10gb"})
    CHECK_FALSE(ops::rated_flops(other, at::kBFloat16).has_value());
}

}  // namespace
}  // namespace prefopt::test
