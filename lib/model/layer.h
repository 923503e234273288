#pragma once

#include <ATen/core/Tensor.h>

#include "model/spec.h"
#include "ops/attention.h"
#include "ops/linear.h"
#include "ops/rope.h"
#include "params/parameters.h"

namespace prefopt {

/// The residual stream as two terms, which the next norm adds. `branch` may be undefined.
struct Residual {
  at::Tensor stream;
  at::Tensor branch;
};

/// What all layers share for one stream.
struct LayerContext {
  ops::Angles angles;
  std::unique_ptr<const ops::Attention> attention;
};

/// What a layer's backward needs. Norms and SwiGLU are cheap, so their outputs are recomputed and never kept.
struct LayerActivations {
  at::Tensor input;  ///< the only one that a recomputed layer keeps
  at::Tensor qkv;    ///< after RoPE
  ops::Attended attended;
  at::Tensor middle;  ///< the residual stream after attention
  at::Tensor gate_up;

  /// Of one row, when all are kept.
  static int64_t elements_per_row(const ModelSpec& spec);
};

/// One pre-norm decoder layer. It holds views of the parameters, and no state.
class Layer {
 public:
  Layer(const ModelSpec& spec, const Parameters& parameters, int64_t index, ops::Kernels kernels);

  /// Runs the layer up to its last projection, which a recomputation does not need.
  [[nodiscard]] LayerActivations activate(const Residual& input, const LayerContext& context) const;
  [[nodiscard]] Residual output(const LayerActivations& activations) const;

  /// From the gradient of the layer's output to that of its input. Recomputes what `activations` lacks.
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_output, LayerActivations activations,
                                    const LayerContext& context) const;

 private:
  [[nodiscard]] at::Tensor normalize(const at::Tensor& x, const Weight& norm) const;

  ops::Kernels kernels_;
  double epsilon_;
  int64_t rotated_heads_;
  Weight input_norm_;
  ops::Projection qkv_;
  ops::Projection attention_out_;
  Weight middle_norm_;
  ops::Projection gate_up_;
  ops::Projection down_;
};

}  // namespace prefopt
