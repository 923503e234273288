#pragma once

#include "model/decoder.h"
#include "model/token_scores.h"

// A pass seen as a loss on whole texts sees it.
namespace prefopt::test {

inline at::Tensor sums_of(const Decoder::Pass& pass, const StreamTensors& stream) {
  return TokenScores(pass.predictions(), stream).sums();
}

/// The gradient of the predictions, given that of the texts' sums.
inline at::Tensor through_sums(const at::Tensor& d_sums, const StreamTensors& stream) {
  const at::Tensor leaf = stream.targets.to(at::kFloat).requires_grad_();
  TokenScores(leaf, stream).sums().backward(d_sums.to(at::kDouble));
  return leaf.grad();
}

}  // namespace prefopt::test
