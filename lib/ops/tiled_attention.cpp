#include <algorithm>

#include "ops/attention.h"
#include "ops/cpu/kernels.h"
#include "ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

class TiledAttention final : public Attention {
 public:
  TiledAttention(std::vector<Sequence> sequences, Heads heads)
      : sequences_(std::move(sequences)), heads_(heads) {
    std::ranges::stable_sort(sequences_, std::greater(), [](const Sequence& sequence) {
      return sequence.length * (2 * sequence.prefix_length() + sequence.length);
    });
    for (const Sequence& sequence : sequences_) {
      std::ranges::copy(sequence.key_tokens(), std::back_inserter(key_tokens_));
      first_keys_.push_back(std::ssize(key_tokens_));
    }
  }

  [[nodiscard]] Attended forward(const at::Tensor& qkv) const override {
    const int64_t rows = qkv.size(0);
    Attended attended{qkv.new_empty({rows, heads_.query * heads_.width}),
                      {qkv.new_empty({heads_.query, rows})}};
    cpu::for_each_in_turn(std::ssize(sequences_) * heads_.query, [&](int64_t task) {
      cpu::attend(head_of(task / heads_.query, task % heads_.query, qkv, attended));
    });
    return attended;
  }

  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& qkv,
                                    const Attended& attended) const override {
    const int64_t width = heads_.width;
    const int64_t padded = round_up(width, cpu::kQueryTile);
    at::Tensor d_qkv = qkv.new_empty(qkv.sizes());
    // Heads and sequences share keys, so each call has sums of its own, which are then added in a fixed
    // order.
    const at::Tensor partial = qkv.new_empty({2, heads_.query, first_keys_.back(), padded});
    const cpu::Rows gradients(d_qkv), upstream(d_out), partials(partial);
    const auto partial_of = [&](int64_t part, int64_t head, int64_t sequence) {
      return partials[(part * heads_.query + head) * first_keys_.back() + first_keys_[sequence]];
    };
    cpu::for_each_in_turn(std::ssize(sequences_) * heads_.query, [&](int64_t task) {
      const int64_t sequence = task / heads_.query;
      const int64_t head = task % heads_.query;
      cpu::attend_backward(head_of(sequence, head, qkv, attended), upstream[0] + head * width,
                           gradients[0] + head * width, partial_of(0, head, sequence),
                           partial_of(1, head, sequence));
    });

    d_qkv.slice(1, heads_.query * width).zero_();
    cpu::for_each_in_turn(2 * heads_.key_value, [&](int64_t column) {
      const int64_t first_head = column % heads_.key_value * group_size();
      for (int64_t sequence = 0; sequence < std::ssize(sequences_); ++sequence) {
        const cpu::AttentionHead shared = head_of(sequence, first_head, qkv, attended);
        for (int64_t key = 0; key < shared.keys(); ++key) {
          float* const sum = gradients[shared.key_tokens[key]] + (heads_.query + column) * width;
          for (int64_t head = first_head; head < first_head + group_size(); ++head) {
            const float* term = partial_of(column / heads_.key_value, head, sequence) + key * padded;
            std::transform(sum, sum + width, term, sum, std::plus());
          }
        }
      }
    });
    return d_qkv;
  }

 private:
  [[nodiscard]] int64_t group_size() const { return heads_.query / heads_.key_value; }

  [[nodiscard]] cpu::AttentionHead head_of(int64_t sequence, int64_t head, const at::Tensor& qkv,
                                           const Attended& attended) const {
    const int64_t length = sequences_[sequence].length;
    const int64_t width = heads_.width;
    const float* const key = raw<float>(qkv) + (heads_.query + head / group_size()) * width;
    return {.query = raw<float>(qkv) + head * width,
            .key = key,
            .value = key + heads_.key_value * width,
            .stride = qkv.size(1),
            .out = raw<float>(attended.out) + head * width,
            .out_stride = attended.out.size(1),
            .log_sums = cpu::Rows(attended.kept[0])[head],
            .width = width,
            .window = heads_.window,
            .scale = static_cast<float>(heads_.scale),
            .begin = sequences_[sequence].begin,
            .length = length,
            .prefix_length = first_keys_[sequence + 1] - first_keys_[sequence] - length,
            .key_tokens = &key_tokens_[first_keys_[sequence]]};
  }

  std::vector<Sequence> sequences_;  ///< the most expensive first
  std::vector<int64_t> key_tokens_;
  std::vector<int64_t> first_keys_{0};  ///< each sequence's start in `key_tokens_`, and last their end
  Heads heads_;
};

}  // namespace

std::unique_ptr<Attention> tiled_attention(const std::vector<Sequence>& sequences, Heads heads) {
  return std::make_unique<TiledAttention>(sequences, heads);
}

}  // namespace prefopt::ops
