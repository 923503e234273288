#include "model/ops/head/log_probs.h"

#include <ATen/TensorOperators.h>

#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

LogProbs plain_log_probs(const at::Tensor& logits, const at::Tensor& targets) {
  const at::Tensor log_sums = widen(logits).logsumexp(1);
  return {logits.gather(1, targets.unsqueeze(1)).squeeze(1) - log_sums, log_sums};
}

void plain_log_probs_backward(const at::Tensor& d_log_probs, const at::Tensor& logits,
                              const at::Tensor& targets, const at::Tensor& log_sums) {
  const at::Tensor upstream = d_log_probs.unsqueeze(1);
  logits.copy_(widen(logits)
                   .sub_(log_sums.unsqueeze(1))
                   .exp_()
                   .mul_(-upstream)
                   .scatter_add_(1, targets.unsqueeze(1), upstream));
}

LogProbs empty_log_probs(const at::Tensor& logits) {
  return {logits.new_empty({logits.size(0)}, wide_type(logits)),
          logits.new_empty({logits.size(0)}, wide_type(logits))};
}

LogProbs cpu_log_probs(const at::Tensor& logits, const at::Tensor& targets) {
  const int64_t width = logits.size(1);
  LogProbs result = empty_log_probs(logits);
  const auto target = targets.accessor<int64_t, 1>();
  auto log_sum = result.log_sums.accessor<float, 1>();
  auto log_prob = result.of_targets.accessor<float, 1>();
  const cpu::WideRows rows(logits);
  cpu::for_each(logits.size(0), width, [&](int64_t row) {
    const cpu::WideRow values = rows.read(row);
    log_sum[row] = cpu::log_sum_exp(values.data(), width);
    log_prob[row] = values.data()[target[row]] - log_sum[row];
  });
  return result;
}

void cpu_log_probs_backward(const at::Tensor& d_log_probs, const at::Tensor& logits,
                            const at::Tensor& targets, const at::Tensor& log_sums) {
  const int64_t width = logits.size(1);
  const auto target = targets.accessor<int64_t, 1>();
  const auto log_sum = log_sums.accessor<float, 1>();
  const auto upstream = d_log_probs.accessor<float, 1>();
  const cpu::WideRows rows(logits);
  cpu::for_each(logits.size(0), width, [&](int64_t row) {
    const cpu::WideRow values = rows.read(row);
    cpu::scaled_softmax(values.data(), width, log_sum[row], -upstream[row]);
    values.data()[target[row]] += upstream[row];
    values.store();
  });
}

/// Calls `body` with each slice of rows of `logits`, and a function that slices another tensor the same way.
template <class Body>
void for_capped_parts(const at::Tensor& logits, double cap, const Body& body) {
  const int64_t step = divide_up(logits.size(0), cap > 0 ? kCappedParts : 1);
  for (int64_t begin = 0; begin < logits.size(0); begin += step) {
    const auto own = [&](const at::Tensor& rows) { return rows.slice(0, begin, begin + step); };
    body(own(logits), own);
  }
}

}  // namespace

LogProbs log_probs(Kernels kernels, const at::Tensor& logits, const at::Tensor& targets, double cap) {
  const TimedOp timed("log-probs");
  LogProbs result = empty_log_probs(logits);
  if (kernels == Kernels::cuda) {
    cuda::log_probs(context_of(logits), raw_rows(logits), raw<int64_t>(targets), logits.size(0),
                    logits.size(1), logits.stride(0), static_cast<float>(cap), raw<float>(result.of_targets),
                    raw<float>(result.log_sums));
    return result;
  }
  const auto uncapped = choose(kernels, logits, plain_log_probs, cpu_log_probs, plain_log_probs);
  for_capped_parts(logits, cap, [&](const at::Tensor& part, const auto& own) {
    const LogProbs scored = uncapped(cap > 0 ? widen(part).div(cap).tanh_().mul_(cap) : part, own(targets));
    own(result.of_targets).copy_(scored.of_targets);
    own(result.log_sums).copy_(scored.log_sums);
  });
  return result;
}

void log_probs_backward(Kernels kernels, const at::Tensor& d_log_probs, const at::Tensor& logits,
                        const at::Tensor& targets, const at::Tensor& log_sums, double cap) {
  const TimedOp timed("log-probs");
  if (kernels == Kernels::cuda) {
    cuda::log_probs_backward(context_of(logits), raw<float>(d_log_probs), raw<int64_t>(targets),
                             raw<float>(log_sums), logits.size(0), logits.size(1), logits.stride(0),
                             static_cast<float>(cap), raw_rows(logits));
    return;
  }
  const auto uncapped =
      choose(kernels, logits, plain_log_probs_backward, cpu_log_probs_backward, plain_log_probs_backward);
  for_capped_parts(logits, cap, [&](const at::Tensor& part, const auto& own) {
    if (cap == 0) return uncapped(own(d_log_probs), part, own(targets), own(log_sums));
    const at::Tensor gradient = widen(part).div(cap).tanh_().mul_(cap);
    const at::Tensor slopes = gradient.div(cap).square_().neg_().add_(1);
    uncapped(own(d_log_probs), gradient, own(targets), own(log_sums));
    part.copy_(gradient.mul_(slopes));
  });
}

}  // namespace prefopt::ops
