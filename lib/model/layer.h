#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "model/adapter.h"
#include "model/norm.h"
#include "ops/key_value_cache.h"
#include "ops/linear.h"
#include "ops/rope.h"

namespace prefopt {

/// The residual stream as two terms, which the next norm adds. `branch` may be undefined.
struct Residual {
  at::Tensor stream;
  at::Tensor branch;
};

/// What the layers share for one stream. The arrays are by whether a layer slides.
struct LayerContext {
  std::array<ops::Angles, 2> angles;
  std::array<std::unique_ptr<const ops::Attention>, 2> attention;
  at::Tensor row_keys;  ///< for dropout; undefined outside training
  ops::UnitRows units;
  ops::KeyValueCache* cache = nullptr;  ///< in decoding, the present layer's, in place of `attention`
};

/// What a layer's backward needs. Norms and SwiGLU are cheap, so their outputs are recomputed and never kept.
/// Footprint counts these.
struct LayerActivations {
  at::Tensor input;  ///< the only one that a recomputed layer keeps
  at::Tensor qkv{};  ///< after RoPE
  ops::Attended attended{};
  at::Tensor middle{};  ///< the residual stream after attention
  at::Tensor gate_up{};

  // The inputs of norms that only some families have.
  std::array<at::Tensor, 2> query_key{};
  at::Tensor attention_out{};
  at::Tensor mlp_out{};

  /// LoRA's, of the projections into and out of a branch.
  struct BranchBottlenecks {
    ops::Bottlenecks in;
    ops::Bottlenecks out;
  };
  BranchBottlenecks attention_bottlenecks{};
  BranchBottlenecks mlp_bottlenecks{};
};

/// Of the layers with a window, or of those without.
ops::Heads heads_of(const ModelSpec& spec, bool slides);

/// One decoder layer of any family. It holds views of the parameters, and no state.
class Layer {
 public:
  /// `adapter` may be null.
  Layer(const ModelSpec& spec, const Parameters& parameters, const Adapter* adapter, int64_t index,
        ops::Kernels kernels);

  /// Runs the layer as far as its backward needs, which mostly leaves out the last projection.
  [[nodiscard]] LayerActivations activate(const Residual& input, const LayerContext& context) const;
  /// Runs the rest, and adds its bottlenecks to `kept`.
  [[nodiscard]] Residual output(LayerActivations& kept, const LayerContext& context) const;

  /// From the gradient of the layer's output to that of its input. Recomputes what `kept` lacks.
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_output, LayerActivations kept,
                                    const LayerContext& context) const;

 private:
  struct Branch {
    Norm before;
    ops::Projection in;
    ops::Projection out;
    Norm after;
  };

  /// The queries, for 0, or the keys, for 1.
  [[nodiscard]] at::Tensor part_of(const at::Tensor& qkv, size_t part) const;
  [[nodiscard]] at::Tensor project_down(LayerActivations& kept, const LayerContext& context) const;

  ops::Kernels kernels_;
  ops::Heads heads_;
  ops::Gate gate_;
  size_t kind_;  ///< its index in a LayerContext
  bool rotates_;
  Branch attention_;
  Branch mlp_;
  std::array<Norm, 2> query_key_norms_;
};

}  // namespace prefopt
