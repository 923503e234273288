#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>

#include "ops/attention.h"
#include "ops/dispatch.h"

namespace prefopt::ops {
namespace {

/// A sequence's rows of [rows, heads, ...] as the kernel takes them: [1, heads, length, ...].
at::Tensor heads_first(const at::Tensor& tensor, const Sequence& sequence) {
  return tensor.narrow(0, sequence.begin, sequence.length).transpose(0, 1).unsqueeze(0);
}

/// Views of `qkv` or of its gradient, each [rows, heads, width].
struct Parts {
  Parts(const at::Tensor& qkv, const Heads& heads) {
    const auto split = qkv.unflatten(1, {-1, heads.width})
                           .split_with_sizes({heads.query, heads.key_value, heads.key_value}, 1);
    query = split[0];
    key = split[1];
    value = split[2];
  }

  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

// The kernel's causal mask is aligned top left, and a mask of our own would be quadratic in size. So a
// sequence attends to itself and to its prefix in two calls, which are merged by their log-sum-exps. Autograd
// would get that merge wrong; the kernel's own backward, given the merged output and sums, yields each call's
// exact share of the gradient.

/// Returns the output, [rows, heads, width], and its log-sum-exps.
std::pair<at::Tensor, at::Tensor> attend(const Parts& in, const std::vector<Sequence>& sequences) {
  const at::Tensor out = in.query.new_empty(in.query.sizes());
  const at::Tensor log_sums = out.new_empty({out.size(0), out.size(1)});
  for (const Sequence& sequence : sequences) {
    const auto over = [&](const Sequence& keys, bool causal) {
      return at::_scaled_dot_product_flash_attention_for_cpu(heads_first(in.query, sequence),
                                                             heads_first(in.key, keys),
                                                             heads_first(in.value, keys), 0.0, causal);
    };
    auto [attended, sums] = over(sequence, true);
    if (sequence.prefix_length > 0) {
      const auto [from_prefix, prefix_sums] = over({sequence.prefix_begin, sequence.prefix_length}, false);
      attended.lerp_(from_prefix, prefix_sums.sub(sums).sigmoid().unsqueeze(-1));
      sums = sums.logaddexp(prefix_sums);
    }
    heads_first(out, sequence).copy_(attended);
    heads_first(log_sums, sequence).copy_(sums);
  }
  return {out, log_sums};
}

/// Adds to `d_in`.
void attend_backward(const Parts& in, const std::vector<Sequence>& sequences, const at::Tensor& d_out,
                     const at::Tensor& out, const at::Tensor& log_sums, const Parts& d_in) {
  for (const Sequence& sequence : sequences) {
    const auto over = [&](const Sequence& keys, bool causal) {
      const auto [d_query, d_key, d_value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
          heads_first(d_out.view_as(in.query), sequence), heads_first(in.query, sequence),
          heads_first(in.key, keys), heads_first(in.value, keys),
          heads_first(out.view_as(in.query), sequence), heads_first(log_sums, sequence), 0.0, causal);
      heads_first(d_in.query, sequence).add_(d_query);
      heads_first(d_in.key, keys).add_(d_key);
      heads_first(d_in.value, keys).add_(d_value);
    };
    over(sequence, true);
    if (sequence.prefix_length > 0) over({sequence.prefix_begin, sequence.prefix_length}, false);
  }
}

class SequenceAttention final : public Attention {
 public:
  SequenceAttention(std::vector<Sequence> sequences, Heads heads)
      : sequences_(std::move(sequences)), heads_(heads) {}

  [[nodiscard]] Attended forward(const at::Tensor& qkv) const override {
    const auto [out, log_sums] = attend({widen(qkv), heads_}, sequences_);
    return {out.flatten(1).to(qkv.scalar_type()), {log_sums}};
  }

  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& qkv,
                                    const Attended& attended) const override {
    const at::Tensor d_qkv = qkv.new_zeros(qkv.sizes(), wide_type(qkv));
    attend_backward({widen(qkv), heads_}, sequences_, widen(d_out), widen(attended.out), attended.kept[0],
                    {d_qkv, heads_});
    return d_qkv.to(qkv.scalar_type());
  }

 private:
  std::vector<Sequence> sequences_;
  Heads heads_;
};

}  // namespace

std::unique_ptr<Attention> sequence_attention(std::vector<Sequence> sequences, Heads heads) {
  return std::make_unique<SequenceAttention>(std::move(sequences), heads);
}

}  // namespace prefopt::ops
