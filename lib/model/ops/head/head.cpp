#include "model/ops/head/head.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "model/ops/head/log_probs.h"
#include "model/ops/linear/matmul.h"

namespace prefopt::ops {
namespace {

/// Calls `body` with the start and the size of the vocabulary's remainder, and then of the part before it.
template <class Body>
void for_vocabulary_parts(int64_t vocabulary, const Body& body) {
  const int64_t remainder = vocabulary % HeadPass::kVocabularyMultiple;
  if (remainder > 0) body(vocabulary - remainder, remainder);
  if (vocabulary > remainder) body(0, vocabulary - remainder);
}

}  // namespace

HeadPass::HeadPass(Kernels kernels, at::Tensor hidden, Weight weight, at::Tensor targets,
                   int64_t budget_bytes, double cap)
    : kernels_(kernels),
      cap_(cap),
      hidden_(std::move(hidden)),
      weight_(std::move(weight)),
      targets_(std::move(targets)) {
  const int64_t rows = hidden_.size(0);
  const int64_t vocabulary = weight_.value.size(0);
  const int64_t stride = round_up(vocabulary, kVocabularyMultiple);
  const int64_t chunk_rows = std::clamp<int64_t>(budget_bytes / (stride * hidden_.element_size()), 1, rows);
  logits_ = hidden_.new_empty({chunk_rows, stride}).narrow(1, 0, vocabulary);
  log_probs_ = hidden_.new_empty({rows}, at::kFloat);
  log_sums_ = hidden_.new_empty({rows}, at::kFloat);
  // The chunks run from last to first, so that the one left in the buffer is full.
  for (int64_t begin = (rows - 1) / chunk_rows * chunk_rows; begin >= 0; begin -= chunk_rows) {
    const LogProbs scored = ops::log_probs(kernels_, project(begin), chunk(targets_, begin), cap_);
    chunk(log_probs_, begin).copy_(scored.of_targets);
    chunk(log_sums_, begin).copy_(scored.log_sums);
  }
}

at::Tensor HeadPass::chunk(const at::Tensor& rows, int64_t begin) const {
  return rows.slice(0, begin, begin + logits_.size(0));
}

at::Tensor HeadPass::project(int64_t begin) const {
  const at::Tensor rows = chunk(hidden_, begin);
  at::Tensor logits = logits_.slice(0, 0, rows.size(0));
  for_vocabulary_parts(logits.size(1), [&](int64_t first, int64_t count) {
    matmul_into(kernels_, logits.narrow(1, first, count), rows, weight_.value.narrow(0, first, count).t(),
                false);
  });
  return logits;
}

at::Tensor HeadPass::backward(const at::Tensor& d_log_probs) && {
  at::Tensor d_hidden = hidden_.new_empty(hidden_.sizes());
  for (int64_t begin = 0; begin < hidden_.size(0); begin += logits_.size(0)) {
    const at::Tensor logits = begin == 0 ? logits_ : project(begin);
    log_probs_backward(kernels_, chunk(d_log_probs, begin), logits, chunk(targets_, begin),
                       chunk(log_sums_, begin), cap_);
    for_vocabulary_parts(logits.size(1), [&](int64_t first, int64_t count) {
      const at::Tensor d_logits = logits.narrow(1, first, count);
      if (weight_.gradient.defined())
        matmul_into(kernels_, weight_.gradient.narrow(0, first, count), d_logits.t(), chunk(hidden_, begin),
                    true);
      const bool follows_remainder = first + count < logits.size(1);
      matmul_into(kernels_, chunk(d_hidden, begin), d_logits, weight_.value.narrow(0, first, count),
                  follows_remainder);
    });
  }
  logits_.reset();
  return d_hidden;
}

}  // namespace prefopt::ops
