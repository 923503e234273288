#include "model/layers/self_attention.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "model/ops/attention/sinks.h"

namespace prefopt {

using Projected = AttentionSpec::Projected;

struct SelfAttention::Saved {
  /// Applies any gate to attention's output.
  [[nodiscard]] at::Tensor gated(const at::Tensor& out) const { return gate.defined() ? out.mul(gate) : out; }

  at::Tensor qkv;   ///< [tokens, queries + 2 * keys], after the norms and RoPE
  at::Tensor gate;  ///< the sigmoid of the output gate; undefined without one
  at::Tensor queries_before_norm;
  at::Tensor keys_before_norm;
  at::Tensor values_before_norm;
  ops::Attended attended;
  at::Tensor key_shares;  ///< the part of each softmax that the sink leaves; undefined without sinks
  ops::Bottlenecks qkv_bottlenecks;
  ops::Bottlenecks out_bottlenecks;
};

SelfAttention::SelfAttention(Block& block, const AttentionSpec& spec)
    : spec_(spec),
      queries_(spec.heads.query * spec.heads.width),
      keys_(spec.heads.key_value * spec.heads.width) {
  ProjectionSpec qkv{
      {{"self_attn.q_proj", queries_}, {"self_attn.k_proj", keys_}, {"self_attn.v_proj", keys_}},
      spec.hidden,
      spec.qkv_bias};
  if (spec.projected == Projected::fused) qkv.modules = {{"self_attn.qkv_proj", qkv.outputs()}};
  if (spec.projected == Projected::gated) qkv.modules[0].outputs *= 2;
  if (spec.projected == Projected::query_key) qkv.modules.resize(2);
  if (borrows()) qkv.modules.resize(1);
  projected_ = qkv.outputs();
  qkv_ = block.add_projection(qkv);
  if (spec.query_key_norm != Family::QueryKeyNorm::none) {
    const bool by_head = spec.query_key_norm == Family::QueryKeyNorm::head;
    query_norm_ = {block, spec.names.query_norm, by_head ? spec.heads.width : queries_, spec.norm};
    if (!borrows()) key_norm_ = {block, spec.names.key_norm, by_head ? spec.heads.width : keys_, spec.norm};
  }
  if (spec.norms_values && !borrows()) value_norm_ = Norm(spec.heads.width, {spec.norm.epsilon, 1});
  if (spec.has_sinks)
    sinks_ = block.add_tensor("self_attn.sinks", {spec.heads.query}, Parameter::Kind::scale);
  out_ = block.add_projection({{{spec.names.attention_out, spec.hidden}}, queries_, spec.out_bias});
}

void SelfAttention::unpack(const at::Tensor& projected, const BlockContext& block, Saved& kept) const {
  if (spec_.projected == Projected::gated) {
    const at::Tensor pairs = projected.narrow(1, 0, 2 * queries_).unflatten(1, {-1, 2, spec_.heads.width});
    kept.qkv = at::cat({pairs.select(2, 0).flatten(1), projected.slice(1, 2 * queries_)}, 1);
    kept.gate = pairs.select(2, 1).sigmoid().flatten(1);
  } else if (spec_.projected == Projected::query_key) {
    kept.qkv = at::cat({projected, projected.slice(1, queries_)}, 1);
  } else {
    kept.qkv = borrows() && spec_.cross_layer
                   ? at::cat({projected, block.stream.cross_layer.at(*spec_.cross_layer).value}, 1)
                   : projected;
  }
}

at::Tensor SelfAttention::pack_gradient(const at::Tensor& d_qkv, const at::Tensor& d_gate) const {
  if (spec_.projected == Projected::gated) {
    const auto by_head = [&](const at::Tensor& rows) { return rows.unflatten(1, {-1, spec_.heads.width}); };
    const at::Tensor pairs = at::stack({by_head(d_qkv.narrow(1, 0, queries_)), by_head(d_gate)}, 2);
    return at::cat({pairs.flatten(1), d_qkv.slice(1, queries_)}, 1);
  }
  if (spec_.projected == Projected::query_key)
    d_qkv.narrow(1, queries_, keys_).add_(d_qkv.slice(1, queries_ + keys_));
  return d_qkv.narrow(1, 0, projected_);
}

SelfAttention::Saved SelfAttention::project(const at::Tensor& x, const BlockContext& block) const {
  const ops::Heads& heads = spec_.heads;
  Saved kept;
  unpack(block.linear(qkv_, x, &kept.qkv_bottlenecks), block, kept);
  const auto parts = kept.qkv.split_with_sizes({queries_, keys_, keys_}, 1);
  if (query_norm_.exists()) kept.queries_before_norm = query_norm_.apply_to_heads(parts[0], block);
  if (key_norm_.exists()) kept.keys_before_norm = key_norm_.apply_to_heads(parts[1], block);
  if (value_norm_.exists()) kept.values_before_norm = value_norm_.apply_to_heads(parts[2], block);
  if (block.stream.query_scales.defined()) parts[0].mul_(block.stream.query_scales);
  if (spec_.rope) {
    ops::rope(block.stream.kernels, kept.qkv, heads.query + (borrows() ? 0 : heads.key_value), heads.width,
              block.stream.angles[*spec_.rope]);
  }
  if (spec_.cross_layer && !borrows())
    block.stream.cross_layer[*spec_.cross_layer].value = kept.qkv.slice(1, queries_).contiguous();
  return kept;
}

at::Tensor SelfAttention::forward(const at::Tensor& x, const BlockContext& block, std::any& saved,
                                  Output output) const {
  Saved& kept = saved.emplace<Saved>(project(x, block));
  const ops::Attention& attention = *block.stream.attention.at(spec_.heads);
  kept.attended = attention.forward(kept.qkv);
  if (sinks_)
    kept.key_shares =
        ops::apply_sinks(kept.attended.out, attention.log_sums(kept.attended), block[*sinks_].value);
  return output == Output::needed ? block.linear(out_, kept.gated(kept.attended.out), &kept.out_bottlenecks)
                                  : at::Tensor();
}

at::Tensor SelfAttention::backward(const at::Tensor& d_out, const at::Tensor& x, std::any saved,
                                   const BlockContext& block) const {
  const auto& kept = std::any_cast<const Saved&>(saved);

  // 1. The output projection, and any gate or sinks: [tokens, hidden] to [tokens, queries].
  const at::Tensor d_attended =
      block.linear_backward(out_, d_out, kept.gated(kept.attended.out), kept.out_bottlenecks);
  at::Tensor d_gate;
  if (kept.gate.defined())
    d_gate = kept.gate.neg().add_(1).mul_(d_attended.mul_(kept.gate)).mul_(kept.attended.out);
  if (sinks_) ops::sinks_backward(d_attended, kept.attended.out, kept.key_shares, block[*sinks_]);

  // 2. Attention and RoPE, to [tokens, queries + 2 * keys]. A shared prefix sums the gradients of its
  // continuations. Shared keys and values sum those of their layers, which all have the same RoPE.
  const ops::Attention& attention = *block.stream.attention.at(spec_.heads);
  const at::Tensor d_qkv =
      spec_.rope ? attention.backward_through_rope(block.stream.kernels, d_attended, kept.qkv, kept.attended,
                                                   block.stream.angles[*spec_.rope])
                 : attention.backward(d_attended, kept.qkv, kept.attended);
  if (spec_.cross_layer) {
    const at::Tensor& sum =
        block.stream.cross_layer.at(*spec_.cross_layer).sum().add_(d_qkv.slice(1, queries_));
    if (!borrows()) d_qkv.slice(1, queries_).copy_(sum);
  }

  // 3. The norms, in place.
  const auto parts = d_qkv.split_with_sizes({queries_, keys_, keys_}, 1);
  if (block.stream.query_scales.defined()) parts[0].mul_(block.stream.query_scales);
  if (query_norm_.exists()) query_norm_.backward_through_heads(parts[0], kept.queries_before_norm, block);
  if (key_norm_.exists()) key_norm_.backward_through_heads(parts[1], kept.keys_before_norm, block);
  if (value_norm_.exists()) value_norm_.backward_through_heads(parts[2], kept.values_before_norm, block);

  // 4. The input projection, to [tokens, hidden].
  return block.linear_backward(qkv_, pack_gradient(d_qkv, d_gate), x, kept.qkv_bottlenecks);
}

at::Tensor SelfAttention::decode(const at::Tensor& x, const BlockContext& block,
                                 const DecodingPass& pass) const {
  at::Tensor& cache = pass.cache.layers[this].keys_and_values;
  if (!cache.defined()) cache = x.new_empty({pass.cache.spare_row() + 1, 2 * keys_});
  const Saved kept = project(x, block);
  const at::Tensor sinks = sinks_ ? block[*sinks_].value : at::Tensor();
  return block.linear(out_, kept.gated(pass.attention->attend(kept.qkv, spec_.heads, cache, sinks)));
}

DecodingBytes SelfAttention::decoding_bytes(const Execution& execution) const {
  constexpr int64_t kWide = Execution::kFloatBytes;
  const int64_t row = 2 * keys_ * execution.element_bytes();
  if (execution.takes_cuda_kernels() && spec_.heads.width <= cuda::kWidestCachedHead)
    return {.per_row = row, .per_key = row};
  // A gathered key is also widened and laid out by head. Each query has its distance, its score and its
  // weight.
  const int64_t gathered = row + 4 * keys_ * kWide;
  const int64_t per_query = 2 * (spec_.heads.query + 3) * kWide;
  const bool reads_in_place = execution.fused && !execution.on_gpu && !execution.widens();
  return {.per_row = row,
          .per_key = gathered + DecodingBytes::piece_tokens(execution.takes_cuda_kernels()) * per_query,
          .scratch = reads_in_place ? 0 : ops::CachedAttention::kMostGathered * (gathered + per_query)};
}

int64_t SelfAttention::saved_elements() const {
  const int64_t log_sums = (sinks_ ? 3 : 1) * spec_.heads.query;
  const int64_t before_norms = (query_norm_.exists() ? queries_ : 0) + (key_norm_.exists() ? keys_ : 0) +
                               (value_norm_.exists() ? keys_ : 0);
  return (queries_ + 2 * keys_) + before_norms + (spec_.projected == Projected::gated ? 2 : 1) * queries_ +
         log_sums;
}

ScratchBytes SelfAttention::scratch_bytes(const Execution& execution) const {
  constexpr int64_t kWide = Execution::kFloatBytes;
  const int64_t element = execution.element_bytes();
  const int64_t packing = spec_.projected == Projected::gated ? 3 * queries_ : 0;
  const int64_t gradients = (2 * (queries_ + keys_) + packing) * element;
  // On the CPU, each query head has its own sums for the gradients of its keys and values, in up to two
  // pieces of the stream for each token.
  if (!execution.on_gpu) return {.per_token = gradients + 4 * queries_ * kWide};
  // A GPU gathers keys and values, and sums the queries' gradient in float32, once more for the trunks. Flash
  // attention gives those sums 128 more tokens for each sequence. The memory-efficient kernel pads every
  // sequence's sums to the longest, and adds a block each for its queries, its keys and its values.
  constexpr int64_t kBlock = 128;
  const bool is_flash = spec_.heads.uses_flash(execution.type);
  return {.per_token = gradients + queries_ * (2 * element + kWide),
          .per_key = ((spec_.heads.uses_flash(at::kBFloat16) ? 2 : 4) * queries_ + 6 * keys_) * element +
                     (execution.fused ? 0 : 2 * keys_ * kWide),
          .per_sequence = (is_flash ? 1 : 3) * kBlock * queries_ * kWide,
          .per_padded_key = is_flash ? 0 : queries_ * kWide};
}

int64_t SelfAttention::mixing_macs(int64_t length) const {
  const int64_t window = spec_.heads.window;
  const int64_t growing = window > 0 ? std::min(length, window) : length;
  const int64_t query_key_pairs = growing * (growing + 1) / 2 + (length - growing) * window;
  return 2 * queries_ * query_key_pairs;  // once for the scores, and once for the values
}

}  // namespace prefopt
