#include "infer/token_picker.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "ops/cpu/kernels.h"

namespace prefopt {
namespace {

/// Zeroes the weights outside the top-p nucleus, and returns the total of the others.
double keep_nucleus(std::vector<float>& weights, double total, double top_p) {
  // Tokens below this weigh less than 1 − top_p together, so they need no sorting.
  const double least = 0.5 * total * (1 - top_p) / static_cast<double>(weights.size());
  std::vector<float*> candidates;
  for (float& weight : weights) {
    if (weight < least) weight = 0;
    if (weight > 0) candidates.push_back(&weight);
  }
  std::ranges::stable_sort(candidates, std::greater(), [](const float* weight) { return *weight; });
  double kept = 0;
  for (float* weight : candidates) {
    if (kept >= top_p * total) *weight = 0;
    kept += *weight;
  }
  return kept;
}

}  // namespace

Token TokenPicker::pick(std::span<const float> logits) {
  if (!std::isfinite(ops::cpu::sum_of_squares(logits.data(), std::ssize(logits))))
    throw RunError("the model's logits are not finite; its training may have diverged");
  const auto likeliest = std::ranges::max_element(logits);
  auto picked = static_cast<Token>(likeliest - logits.begin());
  if (sampling_.temperature == 0) return picked;

  constexpr double kNegligible = -200;
  std::vector<float> weights(logits.size());
  std::ranges::transform(logits, weights.begin(), [&, most = *likeliest](float logit) {
    return static_cast<float>(std::max((logit - most) / sampling_.temperature, kNegligible));
  });
  ops::cpu::scaled_softmax(weights.data(), std::ssize(weights), 0, 1);
  double total = std::reduce(weights.begin(), weights.end(), 0.0, std::plus<double>());
  if (sampling_.top_p < 1) total = keep_nucleus(weights, total, sampling_.top_p);
  double left = random_.uniform() * total;
  for (Token id = 0; id < std::ssize(weights) && left >= 0; ++id) {
    if (weights[id] > 0) picked = id;
    left -= weights[id];
  }
  return picked;
}

}  // namespace prefopt
