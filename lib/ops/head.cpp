#include "ops/head.h"

#include <algorithm>

#include "ops/linear.h"
#include "ops/log_probs.h"

namespace prefopt::ops {

HeadPass::HeadPass(Kernels kernels, at::Tensor hidden, Weight weight, at::Tensor targets,
                   int64_t budget_bytes)
    : kernels_(kernels),
      hidden_(std::move(hidden)),
      weight_(std::move(weight)),
      targets_(std::move(targets)) {
  const int64_t rows = hidden_.size(0);
  const int64_t vocabulary = weight_.value.size(0);
  const int64_t chunk_rows =
      std::clamp<int64_t>(budget_bytes / (vocabulary * hidden_.element_size()), 1, rows);
  logits_ = hidden_.new_empty({chunk_rows, vocabulary});
  log_probs_ = hidden_.new_empty({rows}, at::kFloat);
  log_sums_ = hidden_.new_empty({rows}, at::kFloat);
  // From the end, so that the chunk left in the buffer is a full one.
  for (int64_t begin = (rows - 1) / chunk_rows * chunk_rows; begin >= 0; begin -= chunk_rows) {
    const LogProbs scored = ops::log_probs(kernels_, project(begin), chunk(targets_, begin));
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
  matmul_into(kernels_, logits, rows, weight_.value.t(), false);
  return logits;
}

at::Tensor HeadPass::backward(const at::Tensor& d_log_probs) && {
  at::Tensor d_hidden = hidden_.new_empty(hidden_.sizes());
  for (int64_t begin = 0; begin < hidden_.size(0); begin += logits_.size(0)) {
    const at::Tensor logits = begin == 0 ? logits_ : project(begin);
    log_probs_backward(kernels_, chunk(d_log_probs, begin), logits, chunk(targets_, begin),
                       chunk(log_sums_, begin));
    chunk(d_hidden, begin).copy_(linear_backward(kernels_, logits, chunk(hidden_, begin), {weight_, {}}));
  }
  logits_.reset();
  return d_hidden;
}

}  // namespace prefopt::ops
