#include "infer/token_picker.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace prefopt {
namespace {

struct Candidate {
  double weight;
  Token id;
};

/// Cuts `candidates` down to the top-p nucleus, and returns its total weight.
double keep_nucleus(std::vector<Candidate>& candidates, double total, double top_p) {
  // Tokens below this weigh less than 1 − top_p together, so they need no sorting.
  const double least = 0.5 * total * (1 - top_p) / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < least; });
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::weight);
  double kept = 0;
  size_t count = 0;
  while (count < candidates.size() && kept < top_p * total) kept += candidates[count++].weight;
  candidates.resize(count);
  return kept;
}

}  // namespace

Token TokenPicker::pick(std::span<const float> logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    throw RunError("the model's logits are not finite; its training may have diverged");
  const auto likeliest = std::ranges::max_element(logits);
  if (sampling_.temperature == 0) return static_cast<Token>(likeliest - logits.begin());

  std::vector<Candidate> candidates;
  double total = 0;
  for (Token id = 0; const float logit : logits) {
    const double weight = std::exp((logit - *likeliest) / sampling_.temperature);
    if (weight > 0) candidates.push_back({weight, id});
    total += weight;
    ++id;
  }
  if (sampling_.top_p < 1) total = keep_nucleus(candidates, total, sampling_.top_p);
  double left = random_.uniform() * total;
  for (const auto& [weight, id] : candidates) {
    left -= weight;
    if (left < 0) return id;
  }
  return candidates.back().id;
}

}  // namespace prefopt
