#pragma once

#include "model/ops/linear/linear.h"
#include "model/ops/linear/routing.h"

namespace prefopt::ops {

/// Projects each expert's rows. The weight is [experts, out, in]. LoRA's factors are as PEFT has them: down
/// is [experts * rank, in], and up is [out, rank * experts], with the experts varying fastest. `kept`, unless
/// null, gets the bottlenecks.
at::Tensor expert_linear(Kernels kernels, const at::Tensor& x, const Projection& projection,
                         const Routing& routing, Bottlenecks* kept = nullptr);
/// Returns the gradient of `x`, and adds the projection's gradients to its sinks. Recomputes the bottlenecks
/// if `kept` is empty.
at::Tensor expert_linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                                  const Projection& projection, const Routing& routing,
                                  const Bottlenecks& kept = {});

/// Views the experts' LoRA up factor, or its gradient, as [experts, out, rank].
inline at::Tensor up_by_expert(const at::Tensor& up, int64_t experts) {
  return up.unflatten(1, {-1, experts}).permute({2, 0, 1});
}

}  // namespace prefopt::ops
