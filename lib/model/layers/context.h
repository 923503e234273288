#pragma once

#include <map>
#include <memory>
#include <optional>

#include "model/layers/block.h"
#include "model/ops/attention/attention.h"
#include "model/ops/attention/rope.h"
#include "model/ops/linear/experts.h"
#include "model/ops/linear/linear.h"
#include "model/ops/recurrent/token_tree.h"

namespace prefopt {

/// One block's weights, with any LoRA updates, as the ops take them.
struct BlockWeights {
  std::vector<Weight> tensors;
  std::vector<ops::Projection> projections;
  size_t block = 0;  ///< an index into ModelSpec::blocks
};

/// A block's weights, borrowed from a WeightStore. The store must keep them in place while the lease lives.
using Lease = std::shared_ptr<const BlockWeights>;

/// A tensor that one block makes and later ones read, beside the residual stream.
struct CrossLayerState {
  enum class Id : uint8_t { per_layer_inputs, full_keys, sliding_keys };

  /// The sum of the readers' gradients so far, in float32 or wider.
  [[nodiscard]] const at::Tensor& sum() {
    if (!gradient.defined())
      gradient = value.new_zeros(value.sizes(), c10::promoteTypes(value.scalar_type(), at::kFloat));
    return gradient;
  }

  at::Tensor value;
  at::Tensor gradient;
};

/// A callback that is shown each projection's input. `routing` is null unless the projection is of experts.
using InputObserver =
    std::function<void(size_t block, ProjectionId id, const at::Tensor& x, const ops::Routing* routing)>;

/// The state that all blocks share while they run one stream.
struct StreamContext {
  ops::Kernels kernels;
  std::vector<ops::Angles> angles{};  ///< for each of ModelSpec::ropes
  std::map<ops::Heads, std::unique_ptr<const ops::Attention>> attention{};
  at::Tensor dropout_keys{};  ///< undefined outside training
  ops::UnitTokens units{};
  at::Tensor query_scales{};             ///< [tokens, 1], in a model whose queries grow with the position
  std::optional<ops::TokenTree> tree{};  ///< in a model with recurrent layers
  InputObserver observer{};              ///< may be empty
  mutable std::map<CrossLayerState::Id, CrossLayerState> cross_layer{};
};

/// The inputs of one block's parts: the stream's context and the block's weights.
struct BlockContext {
  const StreamContext& stream;
  Lease weights;

  [[nodiscard]] const Weight& operator[](TensorId id) const {
    return weights->tensors[static_cast<size_t>(id)];
  }
  [[nodiscard]] const ops::Projection& operator[](ProjectionId id) const {
    return weights->projections[static_cast<size_t>(id)];
  }

  /// Runs ops::linear() with one of the block's projections.
  [[nodiscard]] at::Tensor linear(ProjectionId id, const at::Tensor& x,
                                  ops::Bottlenecks* kept = nullptr) const {
    if (stream.observer) stream.observer(weights->block, id, x, nullptr);
    return ops::linear(stream.kernels, x, (*this)[id], stream.dropout_keys, kept);
  }
  /// Runs ops::expert_linear() with one of the block's projections.
  [[nodiscard]] at::Tensor expert_linear(ProjectionId id, const at::Tensor& x, const ops::Routing& routing,
                                         ops::Bottlenecks* kept) const {
    if (stream.observer) stream.observer(weights->block, id, x, &routing);
    return ops::expert_linear(stream.kernels, x, (*this)[id], routing, kept);
  }
  [[nodiscard]] at::Tensor linear_backward(ProjectionId id, const at::Tensor& d_out, const at::Tensor& x,
                                           const ops::Bottlenecks& kept) const {
    return ops::linear_backward(stream.kernels, d_out, x, (*this)[id], stream.dropout_keys, kept,
                                stream.units);
  }
  /// The stream's tree, which only a model with recurrent layers has.
  [[nodiscard]] const ops::TokenTree& tree() const {
    if (!stream.tree) throw std::logic_error("a recurrent layer needs its stream's tree");
    return *stream.tree;
  }
};

/// The type, device and kernels that the ops run with, which decide their memory.
struct Execution {
  static constexpr int64_t kFloatBytes = sizeof(float);

  at::ScalarType type;
  bool on_gpu;
  bool fused;

  [[nodiscard]] int64_t element_bytes() const { return static_cast<int64_t>(c10::elementSize(type)); }
  [[nodiscard]] bool takes_cuda_kernels() const { return on_gpu && fused; }
  /// Whether the ops work on float32 copies, as the CPU does for bf16.
  [[nodiscard]] bool widens() const { return !on_gpu && type != at::kFloat; }
};

}  // namespace prefopt
