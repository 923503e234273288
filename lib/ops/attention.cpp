#include "ops/attention.h"

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

#include <algorithm>
#include <limits>

namespace prefopt::ops {
namespace {

/// A sequence's rows of [rows, heads, ...] as the kernel takes them: [1, heads, length, ...].
at::Tensor heads_first(const at::Tensor& rows) { return rows.transpose(0, 1).unsqueeze(0); }
at::Tensor rows_first(const at::Tensor& heads) { return heads.squeeze(0).transpose(0, 1); }

at::Tensor own_rows(const at::Tensor& tensor, const Sequence& sequence) {
  return tensor.narrow(0, sequence.begin, sequence.length);
}

}  // namespace

struct Attention::Operands {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  /// The kernel's own causal mask is aligned top left, which is wrong once a prefix comes first among the
  /// keys.
  std::optional<at::Tensor> mask;
};

Attention::Attention(std::vector<Sequence> sequences, Heads heads, at::ScalarType dtype)
    : sequences_(std::move(sequences)), heads_(heads) {
  int64_t longest = 0;
  for (const Sequence& sequence : sequences_) {
    if (sequence.prefix_length > 0) longest = std::max(longest, sequence.length);
    longest_prefix_ = std::max(longest_prefix_, sequence.prefix_length);
  }
  mask_ = at::full({longest, longest_prefix_ + longest}, -std::numeric_limits<double>::infinity(), dtype)
              .triu_(longest_prefix_ + 1);
}

Attention::Operands Attention::operands(const at::Tensor& qkv, const Sequence& sequence) const {
  const at::Tensor heads = qkv.unflatten(1, {-1, heads_.width});
  const at::Tensor key_values = heads.slice(1, heads_.query);
  at::Tensor seen = own_rows(key_values, sequence);
  std::optional<at::Tensor> mask;
  if (sequence.prefix_length > 0) {
    seen = at::cat({key_values.narrow(0, sequence.prefix_begin, sequence.prefix_length), seen});
    mask =
        mask_.narrow(0, 0, sequence.length).narrow(1, longest_prefix_ - sequence.prefix_length, seen.size(0));
  }
  return {heads_first(own_rows(heads, sequence).slice(1, 0, heads_.query)),
          heads_first(seen.slice(1, 0, heads_.key_value)), heads_first(seen.slice(1, heads_.key_value)),
          mask};
}

Attended Attention::forward(const at::Tensor& qkv) const {
  const at::Tensor out = qkv.new_empty({qkv.size(0), heads_.query, heads_.width});
  const at::Tensor log_sums = qkv.new_empty({qkv.size(0), heads_.query});
  for (const Sequence& sequence : sequences_) {
    const auto [query, key, value, mask] = operands(qkv, sequence);
    const auto [attended, sums] =
        at::_scaled_dot_product_flash_attention_for_cpu(query, key, value, 0.0, !mask, mask);
    own_rows(out, sequence).copy_(rows_first(attended));
    own_rows(log_sums, sequence).copy_(rows_first(sums));
  }
  return {out.flatten(1), log_sums};
}

at::Tensor Attention::backward(const at::Tensor& d_out, const at::Tensor& qkv,
                               const Attended& attended) const {
  const at::Tensor d_heads = qkv.new_zeros(qkv.sizes()).unflatten(1, {-1, heads_.width});
  const auto by_head = [&](const at::Tensor& tensor, const Sequence& sequence) {
    return heads_first(own_rows(tensor, sequence).unflatten(1, {heads_.query, heads_.width}));
  };
  for (const Sequence& sequence : sequences_) {
    const auto [query, key, value, mask] = operands(qkv, sequence);
    const auto [d_query, d_key, d_value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
        by_head(d_out, sequence), query, key, value, by_head(attended.out, sequence),
        heads_first(own_rows(attended.log_sums, sequence)), 0.0, !mask, mask);
    own_rows(d_heads, sequence).slice(1, 0, heads_.query).copy_(rows_first(d_query));
    const at::Tensor d_seen = at::cat({rows_first(d_key), rows_first(d_value)}, 1);
    const at::Tensor d_key_values = d_heads.slice(1, heads_.query);
    d_key_values.narrow(0, sequence.prefix_begin, sequence.prefix_length)
        .add_(d_seen.slice(0, 0, sequence.prefix_length));
    own_rows(d_key_values, sequence).add_(d_seen.slice(0, sequence.prefix_length));
  }
  return d_heads.flatten(1);
}

}  // namespace prefopt::ops
