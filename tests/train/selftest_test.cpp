#include "train/selftest/selftest.h"

#include <sstream>

#include "config/config_file.h"
#include "device/gpu.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

void check_selftest_on(const std::string& device) {
  TrainingConfig training = default_config().training;
  training.device = device;
  std::ostringstream table;
  const bool passed = print_selftest(table, ops::Backend::choose(training), false);
  INFO(table.str());
  CHECK(passed);
}

TEST_CASE("the self-test passes on the CPU") { check_selftest_on("cpu"); }

TEST_CASE("the self-test passes on a GPU", "[gpu]") {
  if (!gpu::unavailable_reason().empty()) SKIP(gpu::unavailable_reason());
  check_selftest_on("cuda");
}

}  // namespace
}  // namespace prefopt::test
