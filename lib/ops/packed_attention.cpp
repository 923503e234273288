// Queries stay where they are. Keys and values are gathered, a shared prompt's once for each answer, and the
// causal mask is aligned bottom right. These operators have no CPU kernels; the tests register strict
// stand-ins.

#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>

#include "ops/attention.h"
#include "ops/dispatch.h"

namespace prefopt::ops {
namespace {

constexpr int64_t kHeadAlignment = 8;
constexpr int64_t kCausalFromBottomRight = 2;

/// Each [rows or keys, heads, width].
struct Operands {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

class PackedAttention final : public Attention {
 public:
  PackedAttention(const Packing& packing, const Shape& shape, Heads heads)
      : query_offsets_(packing.query_offsets.to(at::kInt)),
        key_offsets_(packing.key_offsets.to(at::kInt)),
        gathered_(packing.key_tokens.clamp_max(shape.tokens - 1)),
        scattered_(packing.key_tokens),
        shape_(shape),
        heads_(heads),
        slides_(heads.window > 0 && shape.longest_keys > heads.window) {
    if (!slides_) return;
    const at::Tensor rows = at::arange(shape.tokens, packing.query_offsets.options());
    const at::Tensor ends = at::searchsorted(packing.query_offsets, rows, false, true);
    own_keys_ = packing.key_offsets.sub(packing.query_offsets).index_select(0, ends).add_(rows);
  }

  [[nodiscard]] Attended forward(const at::Tensor& qkv) const override {
    Attended attended =
        qkv.scalar_type() == at::kFloat ? efficient_forward(operands(qkv)) : flash_forward(operands(qkv));
    attended.out = narrowed(attended.out).flatten(1).contiguous();
    return attended;
  }

  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& qkv,
                                    const Attended& attended) const override {
    const Attended by_heads{by_head(attended.out), attended.kept};
    const Operands d = qkv.scalar_type() == at::kFloat
                           ? efficient_backward(by_head(d_out), operands(qkv), by_heads)
                           : flash_backward(by_head(d_out), operands(qkv), by_heads);
    // The kernels leave the gradient of unused keys unwritten. It goes to a spare row, which is dropped.
    // A prompt has a term for each of its answers, too many to sum in bf16.
    const at::Tensor d_gathered = widen(at::cat({narrowed(d.key), narrowed(d.value)}, 1).flatten(1));
    const at::Tensor d_key_values =
        d_gathered.new_zeros({shape_.tokens + 1, d_gathered.size(1)}).index_add_(0, scattered_, d_gathered);
    return at::cat(
        {narrowed(d.query).flatten(1), d_key_values.slice(0, 0, shape_.tokens).to(qkv.scalar_type())}, 1);
  }

 private:
  /// Zeros widen a head to what the kernels take, and change no score.
  [[nodiscard]] at::Tensor by_head(const at::Tensor& rows) const {
    const at::Tensor heads = rows.unflatten(1, {-1, heads_.width});
    const int64_t extra = (kHeadAlignment - heads_.width % kHeadAlignment) % kHeadAlignment;
    return extra == 0 ? heads : at::constant_pad_nd(heads, {0, extra});
  }
  [[nodiscard]] at::Tensor narrowed(const at::Tensor& heads) const { return heads.slice(2, 0, heads_.width); }

  [[nodiscard]] Operands operands(const at::Tensor& qkv) const {
    const at::Tensor heads = by_head(qkv);
    const at::Tensor key_values = heads.slice(1, heads_.query).index_select(0, gathered_);
    return {heads.slice(1, 0, heads_.query), key_values.slice(1, 0, heads_.key_value),
            key_values.slice(1, heads_.key_value)};
  }

  /// Told of one query at most, flash attention takes every sequence to have exactly one, empty ones
  /// included.
  [[nodiscard]] int64_t flash_longest_queries() const { return std::max<int64_t>(shape_.longest_queries, 2); }

  [[nodiscard]] std::optional<int64_t> window_side(int64_t size) const {
    return slides_ ? std::optional(size) : std::nullopt;
  }

  [[nodiscard]] Attended flash_forward(const Operands& in) const {
    const auto [out, log_sums, random_state, unused, debug_mask] = at::_flash_attention_forward(
        in.query, in.key, in.value, query_offsets_, key_offsets_, flash_longest_queries(),
        shape_.longest_keys, 0.0, true, false, heads_.scale, window_side(heads_.window - 1), window_side(0));
    return {out, {log_sums, random_state, unused}};
  }

  [[nodiscard]] Operands flash_backward(const at::Tensor& d_out, const Operands& in,
                                        const Attended& attended) const {
    const auto [query, key, value] = at::_flash_attention_backward(
        d_out, in.query, in.key, in.value, attended.out, attended.kept[0], query_offsets_, key_offsets_,
        flash_longest_queries(), shape_.longest_keys, 0.0, true, attended.kept[1], attended.kept[2],
        heads_.scale, window_side(heads_.window - 1), window_side(0));
    return {query, key, value};
  }

  /// The memory-efficient kernel wants a batch of one, and a key head for each query head.
  [[nodiscard]] at::Tensor ungrouped(const at::Tensor& keys) const {
    return keys.unsqueeze(2)
        .expand({-1, -1, heads_.query / heads_.key_value, -1})
        .flatten(1, 2)
        .contiguous()
        .unsqueeze(0);
  }
  [[nodiscard]] at::Tensor regrouped(const at::Tensor& d_keys) const {
    return d_keys[0].unflatten(1, {heads_.key_value, -1}).sum(2);
  }

  // The memory-efficient backward masks a window as if each sequence had as many queries as keys. So where a
  // window cuts in it gets just that: queries of zeros for the prefix, whose results are dropped.
  [[nodiscard]] at::Tensor spread(const at::Tensor& rows) const {
    if (!slides_) return rows.unsqueeze(0);
    return rows.new_zeros({shape_.keys, rows.size(1), rows.size(2)})
        .index_copy_(0, own_keys_, rows)
        .unsqueeze(0);
  }
  [[nodiscard]] at::Tensor collected(const at::Tensor& rows) const {
    return slides_ ? rows[0].index_select(0, own_keys_) : rows[0];
  }

  [[nodiscard]] Attended efficient_forward(const Operands& in) const {
    const auto [out, log_sums, seed, offset, rows, keys] = at::_efficient_attention_forward(
        spread(in.query), ungrouped(in.key), ungrouped(in.value), std::nullopt,
        slides_ ? key_offsets_ : query_offsets_, key_offsets_,
        slides_ ? shape_.longest_keys : shape_.longest_queries, shape_.longest_keys, 0.0,
        kCausalFromBottomRight, true, heads_.scale, std::nullopt, window_side(heads_.window));
    return {collected(out), {log_sums, seed, offset}};
  }

  [[nodiscard]] Operands efficient_backward(const at::Tensor& d_out, const Operands& in,
                                            const Attended& attended) const {
    const auto [query, key, value, bias] = at::_efficient_attention_backward(
        spread(d_out), spread(in.query), ungrouped(in.key), ungrouped(in.value), std::nullopt,
        spread(attended.out), slides_ ? key_offsets_ : query_offsets_, key_offsets_,
        slides_ ? shape_.longest_keys : shape_.longest_queries, shape_.longest_keys, attended.kept[0], 0.0,
        attended.kept[1], attended.kept[2], kCausalFromBottomRight, false, heads_.scale, std::nullopt,
        window_side(heads_.window));
    return {collected(query), regrouped(key), regrouped(value)};
  }

  at::Tensor query_offsets_;
  at::Tensor key_offsets_;
  at::Tensor gathered_;
  at::Tensor scattered_;
  Shape shape_;
  Heads heads_;
  bool slides_;
  at::Tensor own_keys_;  ///< where it slides: each row's place among the gathered keys
};

}  // namespace

std::unique_ptr<Attention> packed_attention(const Packing& packing, const Shape& shape, Heads heads) {
  return std::make_unique<PackedAttention>(packing, shape, heads);
}

}  // namespace prefopt::ops
