#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>

#include <algorithm>
#include <ranges>

#include "model/ops/attention/attention.h"
#include "model/ops/attention/attention_glue.h"
#include "model/ops/dispatch.h"

namespace prefopt::ops {
namespace {

/// Some rows of [rows, heads, ...] as the kernel takes them: [1, heads, length, ...].
at::Tensor heads_first(const at::Tensor& tensor, TokenRange range) {
  return tensor.narrow(0, range.begin, range.length).transpose(0, 1).unsqueeze(0);
}

/// Splits `qkv` or its gradient into views, each [rows, heads, width].
AttentionOperands split_qkv(const at::Tensor& qkv, const Heads& heads) {
  const auto split = qkv.unflatten(1, {-1, heads.width})
                         .split_with_sizes({heads.query, heads.key_value, heads.key_value}, 1);
  return {split[0], split[1], split[2]};
}

// The kernel's causal mask is aligned top left, and a mask of our own would be quadratic in size. So a
// sequence attends to itself and to each range of its prefix in separate calls, which are merged by their
// log-sum-exps. Autograd would get that merge wrong; the kernel's own backward, given the merged output and
// sums, yields each call's exact share of the gradient.

/// One call of the kernel. Each of its queries sees at least one of its keys.
struct Block {
  TokenRange queries;
  TokenRange keys;
  int64_t lead;  ///< the first query's position less the first key's
  bool merges;   ///< whether an earlier block has the same queries
};

/// Cuts the sequences into calls. A sliding window needs a mask, so its queries go in tiles to keep it small.
std::vector<Block> cut_into_blocks(const std::vector<Sequence>& sequences, int64_t window) {
  constexpr int64_t kTileQueries = 256;
  std::vector<Block> blocks;
  for (const Sequence& sequence : sequences) {
    const auto& [begin, length, prefix] = sequence;
    const int64_t keys = sequence.prefix_length() + length;
    const bool slides = window > 0 && keys > window;
    const int64_t reach = slides ? window : keys;
    const int64_t tile = slides ? kTileQueries : length;
    for (int64_t first = 0; first < length; first += tile) {
      const int64_t end = std::min(first + tile, length);
      const int64_t first_key = std::max<int64_t>(first - reach + 1, 0);
      blocks.push_back(
          {{begin + first, end - first}, {begin + first_key, end - first_key}, first - first_key, false});
      int64_t gap = first;  // the positions between a range's end and the tile's first query
      for (const TokenRange& range : std::views::reverse(prefix)) {
        const int64_t seeing = std::min(end - first, reach - 1 - gap);
        const int64_t seen = std::min(range.length, reach - 1 - gap);
        if (seen <= 0) break;
        blocks.push_back(
            {{begin + first, seeing}, {range.begin + range.length - seen, seen}, seen + gap, true});
        gap += range.length;
      }
    }
  }
  return blocks;
}

class SequenceAttention final : public Attention {
 public:
  SequenceAttention(const std::vector<Sequence>& sequences, Heads heads)
      : Attention(heads), blocks_(cut_into_blocks(sequences, heads.window)) {}

  [[nodiscard]] Attended forward(const at::Tensor& qkv) const override {
    const TimedOp timed("attention");
    const AttentionOperands in = split_qkv(widen(qkv), heads_);
    const at::Tensor out = in.query.new_empty(in.query.sizes());
    const at::Tensor log_sums = out.new_empty({out.size(0), out.size(1)});
    for (const Block& block : blocks_) {
      const auto [causal, mask] = masking(block, out);
      const auto [attended, sums] = at::_scaled_dot_product_flash_attention_for_cpu(
          heads_first(in.query, block.queries), heads_first(in.key, block.keys),
          heads_first(in.value, block.keys), 0.0, causal, mask, heads_.scale);
      const at::Tensor sums_so_far = heads_first(log_sums, block.queries);
      if (block.merges) {
        heads_first(out, block.queries).lerp_(attended, sums.sub(sums_so_far).sigmoid().unsqueeze(-1));
      } else {
        heads_first(out, block.queries).copy_(attended);
      }
      sums_so_far.copy_(block.merges ? sums_so_far.logaddexp(sums) : sums);
    }
    return {out.flatten(1).to(qkv.scalar_type()), {log_sums}};
  }

  [[nodiscard]] at::Tensor log_sums(const Attended& attended) const override { return attended.kept[0]; }

  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& qkv,
                                    const Attended& attended) const override {
    const TimedOp timed("attention");
    const at::Tensor d_qkv = qkv.new_zeros(qkv.sizes(), wide_type(qkv));
    const AttentionOperands in = split_qkv(widen(qkv), heads_), d_in = split_qkv(d_qkv, heads_);
    const at::Tensor upstream = widen(d_out).view_as(in.query);
    const at::Tensor out = widen(attended.out).view_as(in.query);
    for (const Block& block : blocks_) {
      const auto [causal, mask] = masking(block, out);
      const auto [d_query, d_key, d_value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
          heads_first(upstream, block.queries), heads_first(in.query, block.queries),
          heads_first(in.key, block.keys), heads_first(in.value, block.keys), heads_first(out, block.queries),
          heads_first(attended.kept[0], block.queries), 0.0, causal, mask, heads_.scale);
      heads_first(d_in.query, block.queries).add_(d_query);
      heads_first(d_in.key, block.keys).add_(d_key);
      heads_first(d_in.value, block.keys).add_(d_value);
    }
    return d_qkv.to(qkv.scalar_type());
  }

 private:
  /// Returns whether to use the kernel's causal mask, and the mask to add to the scores if one is needed.
  [[nodiscard]] std::pair<bool, std::optional<at::Tensor>> masking(const Block& block,
                                                                   const at::Tensor& like) const {
    const bool within_window = heads_.window == 0 || block.lead + block.queries.length <= heads_.window;
    if (within_window && (block.lead == 0 || block.merges)) return {!block.merges, std::nullopt};
    const at::Tensor hidden = like.new_full({block.queries.length, block.keys.length}, -INFINITY);
    return {false, hidden.triu(block.lead + 1).add_(hidden.tril(block.lead - heads_.window))};
  }

  std::vector<Block> blocks_;
};

}  // namespace

std::unique_ptr<Attention> sequence_attention(const std::vector<Sequence>& sequences, Heads heads) {
  return std::make_unique<SequenceAttention>(sequences, heads);
}

}  // namespace prefopt::ops
