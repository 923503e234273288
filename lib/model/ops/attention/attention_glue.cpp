#include "model/ops/attention/attention_glue.h"

#include <ATen/ops/cat.h>

#include <cmath>

#include "model/ops/dispatch.h"

namespace prefopt::ops {
namespace {

MergedAttention plain_merge(const PartialAttention& own, const PartialAttention& trunks,
                            const at::Tensor& has_trunk) {
  const at::Tensor lacks_trunk = has_trunk.eq(0);
  const at::Tensor trunk_sums = trunks.log_sums.masked_fill(lacks_trunk, -INFINITY);
  const at::Tensor share = trunk_sums.sub(own.log_sums).sigmoid().t().unsqueeze(2);
  const at::Tensor log_sums = own.log_sums.logaddexp(trunk_sums);
  return {widen(own.out).lerp(widen(trunks.out), share).to(own.out.scalar_type()), log_sums,
          log_sums.masked_fill(lacks_trunk, INFINITY)};
}

MergedAttention cuda_merge(const PartialAttention& own, const PartialAttention& trunks,
                           const at::Tensor& has_trunk) {
  MergedAttention merged{own.out.new_empty(own.out.sizes()), own.log_sums.new_empty(own.log_sums.sizes()),
                         own.log_sums.new_empty(own.log_sums.sizes())};
  const at::Tensor own_out = own.out.contiguous();
  const at::Tensor trunk_out = trunks.out.contiguous();
  cuda::merge_attention(context_of(own_out), {raw(own_out), raw<float>(own.log_sums)},
                        {raw(trunk_out), raw<float>(trunks.log_sums)}, raw<int64_t>(has_trunk),
                        own_out.size(0), own_out.size(1), own_out.size(2), raw(merged.out),
                        raw<float>(merged.log_sums), raw<float>(merged.trunk_log_sums));
  return merged;
}

at::Tensor plain_join(const AttentionOperands& own, const AttentionOperands& trunks,
                      const Packing<at::Tensor>& packing, int64_t width, const Angles* angles) {
  const auto flat = [&](const at::Tensor& heads) { return widen(heads.slice(2, 0, width).flatten(1)); };
  const int64_t tokens = own.query.size(0);
  at::Tensor d_query = flat(own.query);
  // The kernels leave the gradient of unused keys unwritten. It goes to a spare row, which is dropped.
  const at::Tensor d_key_values = d_query.new_zeros({tokens + 1, 2 * own.key.size(1) * width});
  d_key_values.index_add_(0, packing.own.key_tokens, flat(at::cat({own.key, own.value}, 1)));
  if (trunks.query.defined()) {
    d_query = d_query.add(flat(trunks.query));
    d_key_values.index_add_(0, packing.trunks.key_tokens, flat(at::cat({trunks.key, trunks.value}, 1)));
  }
  const at::Tensor d_qkv = at::cat({d_query, d_key_values.slice(0, 0, tokens)}, 1);
  if (angles != nullptr)
    rope_backward(Kernels::plain, d_qkv, own.query.size(1) + own.key.size(1), width, *angles);
  return d_qkv.to(own.query.scalar_type());
}

at::Tensor cuda_join(const AttentionOperands& own, const AttentionOperands& trunks,
                     const Packing<at::Tensor>& packing, int64_t width, const Angles* angles) {
  std::vector<at::Tensor> dense;
  const auto pointers = [&](const AttentionOperands& call) {
    const auto address = [&](const at::Tensor& tensor) {
      return raw(dense.emplace_back(tensor.contiguous()));
    };
    return call.query.defined()
               ? cuda::AttentionGradients{address(call.query), address(call.key), address(call.value)}
               : cuda::AttentionGradients{};
  };
  const cuda::GatheredHeads heads{.tokens = own.query.size(0),
                                  .query = own.query.size(1),
                                  .key_value = own.key.size(1),
                                  .width = width,
                                  .stored_width = own.query.size(2),
                                  .own_keys = own.key.size(0),
                                  .copies = raw<int64_t>(packing.copies),
                                  .copy_offsets = raw<int64_t>(packing.copy_offsets)};
  const Angles rotation = angles != nullptr ? *angles : Angles();
  at::Tensor d_qkv = own.query.new_empty({heads.tokens, (heads.query + 2 * heads.key_value) * width});
  cuda::join_attention_gradients(context_of(d_qkv), pointers(own), pointers(trunks), heads,
                                 angles != nullptr ? rotation.cos.size(1) : 0, raw<float>(rotation.cos),
                                 raw<float>(rotation.sin), raw(d_qkv));
  return d_qkv;
}

}  // namespace

MergedAttention merge_attention(Kernels kernels, const PartialAttention& own, const PartialAttention& trunks,
                                const at::Tensor& has_trunk) {
  TORCH_CHECK(own.log_sums.sizes() == at::IntArrayRef({own.out.size(1), own.out.size(0)}),
              "this LibTorch lays out attention's log-sum-exps in an unknown way: ", own.log_sums.sizes());
  return choose(kernels, own.out, plain_merge, plain_merge, cuda_merge)(own, trunks, has_trunk);
}

at::Tensor join_attention_gradients(Kernels kernels, const AttentionOperands& own,
                                    const AttentionOperands& trunks, const Packing<at::Tensor>& packing,
                                    int64_t width, const Angles* angles) {
  return choose(kernels, own.query, plain_join, plain_join, cuda_join)(own, trunks, packing, width, angles);
}

}  // namespace prefopt::ops
