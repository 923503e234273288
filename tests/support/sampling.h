#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.h"
#include "model/ops/head/sampling.h"
#include "support/tensors.h"

// ops::pick_tokens() against its definition in float64.
namespace prefopt::test {

struct TokenShares {
  std::vector<double> whole;
  std::vector<double> in_nucleus;
};

inline TokenShares shares_of(const at::Tensor& logits, double temperature, double top_p) {
  const at::Tensor exact_logits = logits.to(at::kDouble);
  const at::Tensor probabilities =
      ((exact_logits - exact_logits.max()) / (temperature == 0 ? 1 : temperature)).softmax(0);
  TokenShares shares{{probabilities.data_ptr<double>(), probabilities.data_ptr<double>() + logits.size(0)},
                     std::vector<double>(logits.size(0))};
  std::vector<size_t> order(shares.whole.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t id) { return shares.whole[id]; });
  double kept = 0;
  for (const size_t id : order) {
    kept += shares.in_nucleus[id] = shares.whole[id];
    if (temperature == 0 || kept >= top_p) break;
  }
  for (double& share : shares.in_nucleus) share /= kept;
  return shares;
}

/// The logits are coarse, so that many are equal, also at the edge of the nucleus.
inline void check_sampling(ops::Kernels kernels, at::ScalarType type, int64_t width) {
  const at::Tensor logits = Draws()({2, width}).mul(8).round().div(4).to(type);
  Random random(5, width);
  const std::vector<ops::Draw> draws{{1, 0}, {0, random.uniform()}, {1, random.uniform()}, {0, 1 - 0x1p-53}};
  for (const auto& [temperature, top_p] :
       {std::pair{0.0, 1.0}, {1.0, 1.0}, {0.6, 0.9}, {2.0, 0.31}, {1.0, 1e-9}, {1e-300, 1.0}}) {
    const std::vector<ops::PickedToken> picked = ops::pick_tokens(kernels, logits, draws, temperature, top_p);
    for (size_t index = 0; const auto& [row, uniform] : draws) {
      const auto [id, log_prob] = picked.at(index++);
      const auto [whole, kept] = shares_of(logits[row], temperature, top_p);
      CAPTURE(type, width, temperature, top_p, uniform, id);
      REQUIRE(kept.at(id) > 0);
      const double before = std::reduce(kept.begin(), kept.begin() + id);
      CHECK(uniform >= before - 1e-6);
      CHECK(uniform <= before + kept[id] + 1e-6);
      CHECK(std::abs(log_prob - std::log(whole[id])) < 1e-5);
    }
  }
  for (const double wrong : {NAN, INFINITY, -INFINITY}) {
    logits[0][width / 2] = wrong;
    const std::vector<ops::PickedToken> picked =
        ops::pick_tokens(kernels, logits, {{0, 0.5}, {1, 0.5}}, 1, 1);
    CHECK(std::isnan(picked[0].log_prob));
    CHECK(std::isfinite(picked[1].log_prob));
  }
}

}  // namespace prefopt::test
