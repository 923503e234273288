#include "train/optim/schedule.h"

#include <cmath>

#include "config/options/config_file.h"
#include "support/files.h"

namespace prefopt::test {
namespace {

TEST_CASE("the three schedules follow their formulas") {
  const auto [shape, floor, expected] = GENERATE(table<std::string, double, std::vector<double>>({
      {"constant", 0, {0, 0.5, 1, 1, 1}},
      {"linear", 0, {0, 0.5, 1, 2.0 / 3, 1.0 / 3}},
      {"linear", 0.4, {0, 0.5, 1, 0.8, 0.6}},
      {"cosine", 0, {0, 0.5, 1, 0.75, 0.25}},
      {"cosine", 0.2, {0, 0.5, 1, 0.8, 0.4}},
  }));
  TrainingConfig training = default_config().training;
  training.lr_scheduler = parse_choice<LrScheduler>(shape).value_or(LrScheduler());
  training.min_lr_ratio = floor;
  training.warmup_ratio = 0.25;  // of five steps, rounded up
  const Schedule schedule(training, 5, 1e-6);
  for (int64_t step = 1; step <= 5; ++step)
    CHECK(std::abs(schedule.rate(step) / 1e-6 - expected[step - 1]) < 1e-12);
}

}  // namespace
}  // namespace prefopt::test
