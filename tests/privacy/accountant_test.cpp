#include "train/privacy/accountant.h"

#include <cmath>
#include <numbers>

#include "support/process.h"
#include "train/privacy/renyi.h"

namespace prefopt::test {
namespace {

/// Of one Gaussian mechanism, exactly (Balle and Wang 2018).
double gaussian_delta(double epsilon, double sigma) {
  const auto below = [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; };
  return below(0.5 / sigma - epsilon * sigma) - std::exp(epsilon) * below(-0.5 / sigma - epsilon * sigma);
}

TEST_CASE("ε is that of Google's dp-accounting, and Rényi's that of Opacus") {
  const auto [rate, noise, steps, delta, by_loss, by_renyi] =
      GENERATE(table<double, double, int64_t, double, double, double>({
          {1, 0.7, 2, 1e-5, 10.122495, 0},
          {0.01, 0.7, 120, 1e-5, 2.461238, 0},
          {0.01, 0.35, 120, 1e-5, 18.697741, 0},
          {0.0064, 1.0, 782, 1e-6, 1.198651, 1.616394},
          {0.05, 0.8, 100, 1e-6, 6.730629, 0},
          {0.04, 1.5, 2250, 1e-5, 0, 7.329111},
          {0.001, 1.0, 30000, 1e-7, 0, 1.415499},
      }));
  const GaussianSteps spending{rate, noise, steps};
  const double epsilon = Accountant(delta).epsilon({spending});
  const double renyi = renyi_epsilon({&spending, 1}, delta);
  CAPTURE(rate, noise, epsilon, renyi);
  if (by_loss > 0) CHECK((epsilon > by_loss - 1e-6 && epsilon < by_loss * 1.0001));
  if (by_renyi > 0) CHECK(std::abs(renyi - by_renyi) < 1e-5);
  CHECK(epsilon < renyi);
}

TEST_CASE("without sampling, ε bounds the exact one from above, also over unequal steps", "[slow]") {
  const double delta = GENERATE(1e-3, 1e-9);
  const double noise = GENERATE(0.2, 1.0, 30.0);
  const double epsilon = Accountant(delta).epsilon({{1, noise, 3}, {1, 2 * noise, 4}});
  // Their precisions add: 3 + 4/4.
  CHECK(gaussian_delta(epsilon, noise / 2) <= delta);
  CHECK(gaussian_delta(epsilon * 0.999, noise / 2) > delta);
}

TEST_CASE("where δ is below the FFT's rounding, Rényi takes over") {
  const auto [epsilon, method] = Accountant(1e-20).bound({{1, 2, 4}});
  CHECK(std::string(method) == "rdp");
  CHECK(gaussian_delta(epsilon, 1) <= 1e-20);
  CHECK(gaussian_delta(epsilon * 0.9, 1) > 1e-20);
  CHECK(Accountant(1e-5).epsilon({{0.1, 1, 0}}) == 0);
  CHECK(std::isinf(Accountant(1e-5).epsilon({{0.1, 0, 1}})));
}

TEST_CASE("the noise that is found meets its target, and only just", "[slow]") {
  const auto [rate, steps, target] =
      GENERATE(table<double, int64_t, double>({{0.01, 1000, 8}, {1, 1, 1}, {0.001, 50, 0.1}, {0.3, 10, 40}}));
  const double epsilon =
      Accountant(1e-6).epsilon({{rate, calibrate_noise(rate, steps, 1e-6, target), steps}});
  CHECK((epsilon <= target && epsilon > target * 0.9998));
}

TEST_CASE("`prefopt privacy` answers both ways, from flags or from a config", "[slow]") {
  using Strings = std::vector<std::string>;
  const auto ask = [](Strings arguments) {
    arguments.insert(arguments.begin(), {"privacy", "--json"});
    return run_prefopt(arguments);
  };
  const auto flags = [](const char* rate, const char* delta, const char* name, const char* value) {
    return Strings{"--sample-rate", rate, "--steps", "100", "--delta", delta, name, value};
  };
  CHECK(std::abs(
            parse_json(ask(flags("0.05", "1e-6", "--noise-multiplier", "0.8")).out)["epsilon"].get<double>() -
            6.7306) < 1e-3);
  CHECK(std::abs(parse_json(ask(flags("0.05", "1e-6", "--epsilon", "6.730629")).out)["noise_multiplier"]
                     .get<double>() -
                 0.8) < 1e-4);
  const Json planned = parse_json(ask({kTinyConfig, "privacy.dp_enabled=true", "training.epochs=1.5"}).out);
  CHECK(planned["steps"] == 21);
  CHECK(planned["sample_rate"] == 8.0 / 112);
  CHECK(planned["delta"] == 1e-5);
  CHECK(std::abs(planned["epsilon"].get<double>() - 8) < 1e-3);
  for (const auto& [arguments, message] : std::vector<std::pair<Strings, std::string>>{
           {flags("1.5", "1e-6", "--epsilon", "1"), "--sample-rate cannot be 1.5"},
           {flags("0.1", "1", "--epsilon", "1"), "--delta cannot be 1"},
           {flags("0.1", "1e-6", "--epsilon", "nan"), "--epsilon cannot be nan"},
           {flags("0.1", "1e-6", "--noise-multiplier", "0"), "--noise-multiplier cannot be 0"},
           {{"--epsilon", "1", "--noise-multiplier", "1"}, "give either"},
           {{"--epsilon", "1"}, "--sample-rate is missing"},
           {{kTinyConfig}, "is not private"},
           {{kTinyConfig, "privacy.dp_enabled=true", "training.effective_batch_size=null",
             "training.batch_size=2", "training.gradient_accumulation_steps=2"},
            "depends on the count of ranks"}}) {
    const Outcome outcome = ask(arguments);
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, ContainsSubstring(message));
  }
}

}  // namespace
}  // namespace prefopt::test
