#include "model/ops/attention/sinks.h"

#include "model/ops/dispatch.h"

namespace prefopt::ops {

at::Tensor apply_sinks(const at::Tensor& out, const at::Tensor& log_sums, const at::Tensor& sinks) {
  at::Tensor shares = log_sums.sub(sinks).sigmoid_();
  out.view({out.size(0), sinks.size(0), -1}).mul_(shares.unsqueeze(2));
  return shares;
}

void sinks_backward(const at::Tensor& d_out, const at::Tensor& out, const at::Tensor& shares,
                    const Weight& sinks) {
  const at::Tensor d_heads = d_out.view({shares.size(0), shares.size(1), -1});
  if (sinks.gradient.defined()) {
    const at::Tensor dots = d_heads.mul(out.view_as(d_heads)).sum(2, false, wide_type(d_out));
    sinks.gradient.add_(dots.mul_(shares.sub(1)).sum(0));
  }
  d_heads.mul_(shares.unsqueeze(2));
}

}  // namespace prefopt::ops
