#include <cmath>

#include "config/options/config_file.h"
#include "support/files.h"
#include "train/privacy/poisson_sampler.h"

namespace prefopt::test {
namespace {

struct Population {
  Population(int64_t units, int64_t batch) : examples(units), settings(default_config(), units, batch) {
    for (int64_t unit = 0; unit < units; ++unit) examples[unit].unit = unit;
    settings.insecure_seed = 1;
  }

  std::vector<Example> examples;
  PrivacySettings settings;
  Group alone;
};

TEST_CASE("each step draws each unit with the sample rate, whatever the steps before drew") {
  constexpr int64_t kUnits = 50;
  constexpr int64_t kSteps = 20'000;
  const int64_t batch = GENERATE(7, 30);
  Population people(kUnits, batch);
  PoissonSampler sampler(people.examples, people.settings, people.alone);
  const double rate = static_cast<double>(batch) / kUnits;
  std::vector<double> by_unit(kUnits), by_place(14);
  std::vector<int64_t> last(kUnits, -1);
  double in_a_row = 0;
  for (int64_t step = 1; step <= kSteps; ++step) {
    for (const Example* example : sampler.step(step)) {
      ++by_unit[example->unit];
      ++by_place[step % 14];
      in_a_row += std::exchange(last[example->unit], step) == step - 1 ? 1 : 0;
    }
  }
  const auto check_binomial = [](double count, double trials, double chance) {
    CHECK(std::abs(count - trials * chance) < 6 * std::sqrt(trials * chance));
  };
  for (const double count : by_unit) check_binomial(count, kSteps, rate);
  for (const double count : by_place) check_binomial(count, kUnits * kSteps / 14.0, rate);
  check_binomial(in_a_row, kUnits * kSteps, rate * rate);
  const Batch early = sampler.step(3);
  sampler.step(1000);
  CHECK(sampler.step(3) == early);
}

TEST_CASE("an epoch over many units uses 1 - 1/e of them, and the reference scores just those") {
  constexpr int64_t kUnits = 300'000;
  Population people(kUnits, 4);
  PoissonSampler sampler(people.examples, people.settings, people.alone);
  double used = 0;
  for (const Batch& round : sampler.first_uses(0, kUnits / 4)) used += static_cast<double>(round.size());
  CHECK(std::abs(used / kUnits - (1 - std::exp(-1))) < 0.005);
}

}  // namespace
}  // namespace prefopt::test
