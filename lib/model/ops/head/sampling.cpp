#include "model/ops/head/sampling.h"

#include <algorithm>
#include <cfloat>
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

/// The first index at which the sum of `weights` passes `target`, or the last that has any weight. The
/// weights before it are taken from `target`.
size_t first_beyond(const auto& weights, double& target) {
  size_t found = 0;
  for (size_t index = 0; index < weights.size(); ++index) {
    if (weights[index] > 0) found = index;
    if (weights[index] > target) break;
    target -= weights[index];
  }
  return found;
}

PickedToken pick_on_host(std::span<const float> logits, double uniform, double temperature, double top_p) {
  const int64_t width = std::ssize(logits);
  if (!std::isfinite(cpu::sum_of_squares(logits.data(), width))) return {0, NAN};
  const float largest = cpu::largest_of(logits.data(), width);
  const auto scale = static_cast<float>(temperature == 0 ? 1 : std::min<double>(1 / temperature, FLT_MAX));
  // The sums of blocks let a draw skip all the tokens but those of its own block.
  constexpr int64_t kBlock = 512;
  thread_local std::vector<float> weights;
  weights.resize(width);
  std::vector<double> sums;
  for (int64_t begin = 0; begin < width; begin += kBlock)
    sums.push_back(
        cpu::exponentials(&logits[begin], std::min(kBlock, width - begin), largest, scale, &weights[begin]));
  const double total = std::accumulate(sums.begin(), sums.end(), 0.0);

  size_t picked = 0;
  if (temperature == 0) {
    picked = std::ranges::find(logits, largest) - logits.begin();
  } else if (top_p < 1) {
    double target = uniform * keep_nucleus(weights, total, top_p);
    picked = first_beyond(weights, target);
  } else {
    double target = uniform * total;
    const auto begin = static_cast<int64_t>(first_beyond(sums, target)) * kBlock;
    picked = begin + first_beyond(std::span(weights).subspan(begin, std::min(kBlock, width - begin)), target);
  }
  return {static_cast<int32_t>(picked),
          (logits[picked] - largest) * scale - static_cast<float>(std::log(total))};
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
