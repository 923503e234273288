#pragma once

#include <optional>

#include "model/families.h"
#include "model/norm.h"
#include "model/sublayer.h"

namespace prefopt {

struct AttentionSpec {
  int64_t hidden;
  ops::Heads heads;
  std::optional<size_t> rope;  ///< an index into ModelSpec::ropes; absent in a layer without RoPE
  Family::QueryKeyNorm query_key_norm;
  NormSpec norm;
  bool fused;  ///< whether the files hold one `qkv_proj`
  bool qkv_bias;
  bool out_bias;
};

/// Grouped-query attention with RoPE, and in some families a window or norms of the queries and keys.
class SelfAttention final : public Sublayer {
 public:
  SelfAttention(Block& block, const AttentionSpec& spec);

  at::Tensor forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                     Output output) const override;
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                    const BlockContext& block) const override;
  at::Tensor decode(const at::Tensor& x, const BlockContext& block, std::any& state) const override;

  [[nodiscard]] int64_t saved_elements() const override;
  [[nodiscard]] ScratchBytes scratch_bytes(const Execution& execution) const override;
  [[nodiscard]] int64_t weight_macs() const override { return 2 * spec_.hidden * (queries_ + keys_); }
  [[nodiscard]] int64_t mixing_macs(int64_t length) const override;

 private:
  struct Saved;

  /// The work before attention itself: the projection, the norms and RoPE.
  [[nodiscard]] Saved project(const at::Tensor& x, const BlockContext& block) const;

  AttentionSpec spec_;
  int64_t queries_;  ///< the width of all query heads together
  int64_t keys_;     ///< the width of all key heads together, and of all value heads
  ProjectionId qkv_{};
  Norm query_norm_;
  Norm key_norm_;
  ProjectionId out_{};
};

}  // namespace prefopt
