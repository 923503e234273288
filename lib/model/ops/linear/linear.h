#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "model/ops/kernels.h"
#include "model/ops/linear/dequantize.h"
#include "model/ops/linear/dropout_mask.h"
#include "model/ops/linear/unit_tokens.h"
#include "model/params/parameters.h"

namespace prefopt::ops {

/// LoRA's updates of the modules of a projection that read one input: `scale * dropout(x) @ down^T @ up^T`
/// for each. Their down factors are one matrix, so that one GEMM reads `x` for all.
struct LowRank {
  struct Up {
    Weight weight;  ///< [outputs, rank]
    int64_t first_output;
  };

  Weight down;  ///< [modules * rank, in]
  std::vector<Up> ups;
  double scale;
  std::optional<DropoutMask> dropout;
};

struct Projection {
  Weight weight;  ///< [out, in]
  Weight bias;    ///< [out], or undefined
  std::vector<LowRank> updates{};
  /// The weight's parts, if any of it is quantised. `weight` is undefined then.
  std::vector<WeightPart> parts{};
};

/// LoRA's `scale * dropout(x) @ down^T` for each update of a projection: [tokens, modules * rank].
using Bottlenecks = std::vector<at::Tensor>;

/// Projects [tokens, in] to [tokens, out]. Dropout needs `dropout_keys`. Any `kept` gets the bottlenecks.
at::Tensor linear(Kernels kernels, const at::Tensor& x, const Projection& projection,
                  const at::Tensor& dropout_keys = {}, Bottlenecks* kept = nullptr);

/// Returns the gradient of `x`, and adds the projection's gradients to its sinks. Recomputes the bottlenecks
/// if `kept` is empty. Only LoRA can give each of several `units` its per-sample gradient.
at::Tensor linear_backward(Kernels kernels, const at::Tensor& d_out, const at::Tensor& x,
                           const Projection& projection, const at::Tensor& dropout_keys = {},
                           const Bottlenecks& kept = {}, const UnitTokens& units = {});

}  // namespace prefopt::ops
