#include "train/selftest/selftest.h"

#include <sstream>

#include "config/config_file.h"
#include "device/gpu.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

TEST_CASE("the self-test passes on the hardware at hand") {
  TrainingConfig training = default_config().training;
  training.device = GENERATE("cpu", "cuda");
  if (training.device == "cuda" && !gpu::unavailable_reason().empty()) SKIP(gpu::unavailable_reason());
  std::ostringstream table;
  const bool passed = print_selftest(table, ops::Backend::choose(training), false);
  INFO(table.str());
  CHECK(passed);
}

}  // namespace
}  // namespace prefopt::test
