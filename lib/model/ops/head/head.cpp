#include "model/ops/head/head.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "model/ops/head/log_probs.h"
#include "model/ops/head/vocabulary_projection.h"

namespace prefopt::ops {
HeadPass::HeadPass(Kernels kernels, at::Tensor hidden, Weight weight, at::Tensor targets,
                   int64_t budget_bytes, double cap)
    : kernels_(kernels),
      cap_(cap),
      hidden_(std::move(hidden)),
      weight_(std::move(weight)),
      targets_(std::move(targets)) {
  const int64_t rows = hidden_.size(0);
  logits_ = new_logits(hidden_, weight_.value.size(0), budget_bytes);
  const int64_t chunk_rows = logits_.size(0);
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
  return project_to_logits(kernels_, logits_, chunk(hidden_, begin), weight_.value);
}

at::Tensor HeadPass::backward(const at::Tensor& d_log_probs) && {
  at::Tensor d_hidden = hidden_.new_empty(hidden_.sizes());
  for (int64_t begin = 0; begin < hidden_.size(0); begin += logits_.size(0)) {
    const at::Tensor logits = begin == 0 ? logits_ : project(begin);
    log_probs_backward(kernels_, chunk(d_log_probs, begin), logits, chunk(targets_, begin),
                       chunk(log_sums_, begin), cap_);
    project_from_logits(kernels_, logits, chunk(hidden_, begin), weight_, chunk(d_hidden, begin));
  }
  logits_.reset();
  return d_hidden;
}

}  // namespace prefopt::ops
