#pragma once

#include <optional>

#include "model/families/families.h"
#include "model/layers/norm.h"
#include "model/layers/sublayer.h"

namespace prefopt {

struct AttentionSpec {
  /// The outputs of the input projection.
  enum class Projected : uint8_t {
    query_key_value,
    fused,      ///< queries, keys and values from one `qkv_proj`
    gated,      ///< each head's query is followed by a gate, whose sigmoid multiplies the head's output
    query_key,  ///< the keys before their norm are the values too
    query,      ///< the keys and values are an earlier layer's
  };

  int64_t hidden;
  ops::Heads heads;
  std::optional<size_t> rope;  ///< an index into ModelSpec::ropes; absent in a layer without RoPE
  Family::QueryKeyNorm query_key_norm;
  NormSpec norm;
  Projected projected;
  bool qkv_bias;
  bool out_bias;
  bool norms_values = false;
  bool has_sinks = false;
  ModuleNames names{};
  /// The state in which the layer leaves its keys and values for later layers, or from which it reads them.
  std::optional<CrossLayerState::Id> cross_layer{};
};

/// Grouped-query attention with RoPE, and in some families a window, sinks, or norms of the queries and keys.
class SelfAttention final : public Sublayer {
 public:
  SelfAttention(Block& block, const AttentionSpec& spec);

  at::Tensor forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                     Output output) const override;
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                    const BlockContext& block) const override;
  [[nodiscard]] at::Tensor decode(const at::Tensor& x, const BlockContext& block,
                                  const DecodingPass& pass) const override;

  [[nodiscard]] int64_t saved_elements() const override;
  [[nodiscard]] ScratchBytes scratch_bytes(const Execution& execution) const override;
  [[nodiscard]] DecodingBytes decoding_bytes(const Execution& execution) const override;
  [[nodiscard]] int64_t weight_macs() const override { return spec_.hidden * (projected_ + queries_); }
  [[nodiscard]] int64_t mixing_macs(int64_t length) const override;

 private:
  struct Saved;

  /// Runs the steps before attention itself: the projection, the norms and RoPE.
  [[nodiscard]] Saved project(const at::Tensor& x, const BlockContext& block) const;
  /// Lays out the projection's output as queries, keys and values, and sets any gate aside.
  void unpack(const at::Tensor& projected, const BlockContext& block, Saved& kept) const;
  /// Runs the backward of unpack(). It may overwrite `d_qkv`.
  [[nodiscard]] at::Tensor pack_gradient(const at::Tensor& d_qkv, const at::Tensor& d_gate) const;
  [[nodiscard]] bool borrows() const { return spec_.projected == AttentionSpec::Projected::query; }

  AttentionSpec spec_;
  int64_t queries_;  ///< the width of all query heads together
  int64_t keys_;     ///< the width of all key heads together, and of all value heads
  int64_t projected_ = 0;
  ProjectionId qkv_{};
  Norm query_norm_;
  Norm key_norm_;
  Norm value_norm_;
  std::optional<TensorId> sinks_;
  ProjectionId out_{};
};

}  // namespace prefopt
