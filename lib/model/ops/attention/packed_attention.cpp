// Varlen attention on a GPU. Each sequence's keys and values are gathered, and the causal mask is aligned
// bottom right. A trunk's keys and values are gathered once, for a second call, and the two results are
// merged by their log-sum-exps. Given the merged output and sums, each call's backward yields its exact share
// of the gradient. These operators have no CPU kernels, so the tests register strict stand-ins.

#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>

#include "model/ops/attention/attention.h"
#include "model/ops/attention/attention_glue.h"
#include "model/ops/dispatch.h"

namespace prefopt::ops {
namespace {

constexpr int64_t kHeadAlignment = 8;
constexpr int64_t kCausalFromBottomRight = 2;

using Operands = AttentionOperands;

/// One call of varlen attention, as LibTorch's operators take it.
struct Call {
  Call(const VarlenCall<at::Tensor>& call, int64_t tokens, int64_t its_longest_queries,
       int64_t its_longest_keys, bool causal)
      : query_offsets(call.query_offsets.to(at::kInt)),
        key_offsets(call.key_offsets.to(at::kInt)),
        gathered(call.key_tokens.clamp_max(tokens - 1)),
        longest_queries(its_longest_queries),
        longest_keys(its_longest_keys),
        is_causal(causal) {
    if (!is_causal) is_zero = call.key_tokens.eq(tokens).view({-1, 1, 1});
  }

  at::Tensor query_offsets;
  at::Tensor key_offsets;
  at::Tensor gathered;
  at::Tensor is_zero;  ///< in the trunks' call, marks the keys that are padding
  int64_t longest_queries;
  int64_t longest_keys;
  bool is_causal;
};

class PackedAttention final : public Attention {
 public:
  PackedAttention(Kernels kernels, const Packing<at::Tensor>& packing, const Shape& shape, Heads heads)
      : Attention(heads),
        kernels_(kernels),
        packing_(packing),
        shape_(shape),
        own_(packing.own, shape.tokens, shape.longest_queries, shape.longest_keys, true),
        slides_(heads.window > 0 && shape.longest_trunk + shape.longest_keys > heads.window) {
    if (shape.trunks > 0)
      trunks_.emplace(packing.trunks, shape.tokens, shape.tokens, shape.longest_trunk, false);
    if (!slides_) return;
    const at::Tensor rows = at::arange(shape.tokens, packing.own.query_offsets.options());
    const at::Tensor ends = at::searchsorted(packing.own.query_offsets, rows, false, true);
    own_keys_ = packing.own.key_offsets.sub(packing.own.query_offsets).index_select(0, ends).add_(rows);
  }

  /// Keeps the log-sum-exps, two tensors for the operator's backward, and the trunks' log-sum-exps if any.
  [[nodiscard]] Attended forward(const at::Tensor& qkv) const override {
    const TimedOp timed("attention");
    const bool is_flash = heads_.uses_flash(qkv.scalar_type());
    TORCH_CHECK(!trunks_ || (is_flash && !slides_), "trunks need flash attention, and no window");
    Attended attended = is_flash ? flash_forward(qkv, own_) : efficient_forward(operands(qkv, own_));
    if (trunks_) {
      const Attended trunk = flash_forward(qkv, *trunks_);
      const MergedAttention merged = merge_attention(kernels_, {attended.out, attended.kept[0]},
                                                     {trunk.out, trunk.kept[0]}, packing_.has_trunk);
      attended = {merged.out, {merged.log_sums, attended.kept[1], attended.kept[2], merged.trunk_log_sums}};
    }
    attended.out = attended.out.slice(2, 0, heads_.width).flatten(1).contiguous();
    return attended;
  }

  [[nodiscard]] at::Tensor log_sums(const Attended& attended) const override {
    const at::Tensor& kept = attended.kept[0];
    if (heads_.uses_flash(attended.out.scalar_type())) return kept.t();
    // The memory-efficient kernel lays them out as [sequences, heads, padded queries of a sequence].
    const at::Tensor rows =
        slides_ ? own_keys_ : at::arange(shape_.tokens, packing_.own.query_offsets.options());
    const at::Tensor& starts = slides_ ? packing_.own.key_offsets : packing_.own.query_offsets;
    const at::Tensor sequences = at::searchsorted(starts, rows, false, true).sub_(1);
    return kept.transpose(1, 2).index({sequences, rows.sub(starts.index_select(0, sequences))});
  }

  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& qkv,
                                    const Attended& attended) const override {
    return gradient(d_out, qkv, attended, nullptr);
  }

  [[nodiscard]] at::Tensor backward_through_rope(Kernels /*kernels*/, const at::Tensor& d_out,
                                                 const at::Tensor& qkv, const Attended& attended,
                                                 const Angles& angles) const override {
    return gradient(d_out, qkv, attended, &angles);
  }

 private:
  [[nodiscard]] at::Tensor gradient(const at::Tensor& d_out, const at::Tensor& qkv, const Attended& attended,
                                    const Angles* angles) const {
    const TimedOp timed("attention");
    const at::Tensor upstream = by_head(d_out);
    const Attended by_heads{by_head(attended.out), attended.kept};
    const Operands own = heads_.uses_flash(qkv.scalar_type())
                             ? flash_backward(upstream, qkv, by_heads, attended.kept[0], own_)
                             : efficient_backward(upstream, operands(qkv, own_), by_heads);
    const Operands trunk =
        trunks_ ? flash_backward(upstream, qkv, by_heads, attended.kept[3], *trunks_) : Operands();
    return join_attention_gradients(kernels_, own, trunk, packing_, heads_.width, angles);
  }

  /// Splits rows into heads, and pads each with zeros to a width that the kernels take. No score changes.
  [[nodiscard]] at::Tensor by_head(const at::Tensor& rows) const {
    const at::Tensor heads = rows.unflatten(1, {-1, heads_.width});
    const int64_t extra = (kHeadAlignment - heads_.width % kHeadAlignment) % kHeadAlignment;
    return extra == 0 ? heads : at::constant_pad_nd(heads, {0, extra});
  }

  [[nodiscard]] Operands operands(const at::Tensor& qkv, const Call& call) const {
    const at::Tensor heads = by_head(qkv);
    const at::Tensor key_values = heads.slice(1, heads_.query).index_select(0, call.gathered);
    if (call.is_zero.defined()) key_values.masked_fill_(call.is_zero, 0);
    return {heads.slice(1, 0, heads_.query), key_values.slice(1, 0, heads_.key_value),
            key_values.slice(1, heads_.key_value)};
  }

  /// Returns at least 2. Given 1, flash attention assumes one query in every sequence, even an empty one.
  static int64_t flash_longest_queries(const Call& call) {
    return std::max<int64_t>(call.longest_queries, 2);
  }

  [[nodiscard]] std::optional<int64_t> window_side(int64_t size) const {
    return slides_ ? std::optional(size) : std::nullopt;
  }

  [[nodiscard]] Attended flash_forward(const at::Tensor& qkv, const Call& call) const {
    const Operands in = operands(qkv, call);
    const auto [out, log_sums, random_state, unused, debug_mask] =
        at::_flash_attention_forward(in.query, in.key, in.value, call.query_offsets, call.key_offsets,
                                     flash_longest_queries(call), call.longest_keys, 0.0, call.is_causal,
                                     false, heads_.scale, window_side(heads_.window - 1), window_side(0));
    return {out, {log_sums, random_state, unused}};
  }

  [[nodiscard]] Operands flash_backward(const at::Tensor& d_out, const at::Tensor& qkv,
                                        const Attended& attended, const at::Tensor& log_sums,
                                        const Call& call) const {
    const Operands in = operands(qkv, call);
    const auto [query, key, value] = at::_flash_attention_backward(
        d_out, in.query, in.key, in.value, attended.out, log_sums, call.query_offsets, call.key_offsets,
        flash_longest_queries(call), call.longest_keys, 0.0, call.is_causal, attended.kept[1],
        attended.kept[2], heads_.scale, window_side(heads_.window - 1), window_side(0));
    return {query, key, value};
  }

  /// Repeats each key head for its query heads, in a batch of one, as the memory-efficient kernel requires.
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

  // The memory-efficient backward masks a window as if each sequence had as many queries as keys. So when the
  // window slides, the prefix gets queries of zeros, whose results are dropped.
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
        slides_ ? own_.key_offsets : own_.query_offsets, own_.key_offsets,
        slides_ ? shape_.longest_keys : shape_.longest_queries, shape_.longest_keys, 0.0,
        kCausalFromBottomRight, true, heads_.scale, std::nullopt, window_side(heads_.window));
    return {collected(out), {log_sums, seed, offset}};
  }

  [[nodiscard]] Operands efficient_backward(const at::Tensor& d_out, const Operands& in,
                                            const Attended& attended) const {
    const auto [query, key, value, bias] = at::_efficient_attention_backward(
        spread(d_out), spread(in.query), ungrouped(in.key), ungrouped(in.value), std::nullopt,
        spread(attended.out), slides_ ? own_.key_offsets : own_.query_offsets, own_.key_offsets,
        slides_ ? shape_.longest_keys : shape_.longest_queries, shape_.longest_keys, attended.kept[0], 0.0,
        attended.kept[1], attended.kept[2], kCausalFromBottomRight, false, heads_.scale, std::nullopt,
        window_side(heads_.window));
    return {collected(query), regrouped(key), regrouped(value)};
  }

  Kernels kernels_;
  Packing<at::Tensor> packing_;
  Shape shape_;
  Call own_;
  std::optional<Call> trunks_;
  bool slides_;
  at::Tensor own_keys_;  ///< each row's place among the gathered keys, if the window slides
};

}  // namespace

std::unique_ptr<Attention> packed_attention(Kernels kernels, const Packing<at::Tensor>& packing,
                                            const Shape& shape, Heads heads) {
  return std::make_unique<PackedAttention>(kernels, packing, shape, heads);
}

}  // namespace prefopt::ops
