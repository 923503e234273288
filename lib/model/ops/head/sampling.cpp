#include "model/ops/head/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/device/transfer.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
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

PickedToken pick_on_host(std::span<const float> logits, double uniform, double temperature, double top_p) {
  if (!std::isfinite(cpu::sum_of_squares(logits.data(), std::ssize(logits)))) return {0, NAN};
  const auto likeliest = std::ranges::max_element(logits);
  auto picked = static_cast<int32_t>(likeliest - logits.begin());
  if (temperature == 0) return {picked, *likeliest - cpu::log_sum_exp(logits.data(), std::ssize(logits))};

  constexpr double kNegligible = -200;
  const auto tempered = [&, most = *likeliest](float logit) {
    return static_cast<float>(std::max((logit - most) / temperature, kNegligible));
  };
  std::vector<float> weights(logits.size());
  std::ranges::transform(logits, weights.begin(), tempered);
  cpu::scaled_softmax(weights.data(), std::ssize(weights), 0, 1);
  const double total = std::reduce(weights.begin(), weights.end(), 0.0, std::plus<double>());
  double left = uniform * (top_p < 1 ? keep_nucleus(weights, total, top_p) : total);
  for (int32_t id = 0; id < std::ssize(weights) && left >= 0; ++id) {
    if (weights[id] > 0) picked = id;
    left -= weights[id];
  }
  return {picked, tempered(logits[picked]) - static_cast<float>(std::log(total))};
}

}  // namespace

std::vector<PickedToken> pick_tokens(Kernels kernels, const at::Tensor& logits,
                                     const std::vector<Draw>& draws, double temperature, double top_p) {
  std::vector<PickedToken> picked(draws.size());
  const int64_t width = logits.size(1);
  if (kernels == Kernels::cuda) {
    const at::Tensor sent = upload(draws, logits),
                     results = sent.new_empty({std::ssize(draws), sizeof(PickedToken)});
    cuda::pick_tokens(context_of(logits), raw(logits), width, records_in<const Draw>(sent).data(),
                      std::ssize(draws), temperature, top_p, records_in<PickedToken>(results).data());
    std::ranges::copy(records_in<const PickedToken>(download(results)), picked.begin());
    return picked;
  }
  const at::Tensor on_host = download(logits).to(at::kFloat);
  cpu::for_each_dynamic(std::ssize(draws), [&](int64_t index) {
    picked[index] = pick_on_host({raw<float>(on_host) + draws[index].row * width, static_cast<size_t>(width)},
                                 draws[index].uniform, temperature, top_p);
  });
  return picked;
}

}  // namespace prefopt::ops
