#include "infer/token_picker.h"

#include <array>
#include <cmath>

#include "base/error.h"
#include "support/files.h"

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
  const std::array logits{std::log(1.0F), std::log(4.0F), std::log(2.0F), std::log(3.0F)};
  constexpr int kDraws = 20'000;
  TokenPicker picker(sampling, 0);
  Shares counts{};
  for (int draw = 0; draw < kDraws; ++draw) ++counts.at(picker.pick(logits));
  for (size_t id = 0; id < counts.size(); ++id) {
    CAPTURE(sampling.temperature, sampling.top_p, id);
    CHECK(std::abs(counts[id] / kDraws - expected[id]) <=
          4 * std::sqrt(expected[id] * (1 - expected[id]) / kDraws));
  }
}

TEST_CASE("logits that are not finite pick no token") {
  CHECK_THROWS_AS(TokenPicker({}, 0).pick(std::array{1.0F, NAN}), RunError);
}

}  // namespace
}  // namespace prefopt::test
