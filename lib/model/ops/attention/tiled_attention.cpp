#include <algorithm>

#include "model/ops/attention/attention.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

class TiledAttention final : public Attention {
 public:
  TiledAttention(const std::vector<Sequence>& sequences, Heads heads)
      : Attention(heads), plan_(sequences, heads.window) {
    for (const cpu::AttentionPiece& piece : plan_.pieces)
      first_keys_.push_back(first_keys_.back() + std::ssize(piece.key_tokens));
  }

  [[nodiscard]] Attended forward(const at::Tensor& stored_qkv) const override {
    const TimedOp timed("attention");
    const at::Tensor qkv = widen(stored_qkv);
    const int64_t rows = qkv.size(0);
    const Attended attended{qkv.new_empty({rows, heads_.query * heads_.width}),
                            {qkv.new_empty({heads_.query, rows})}};
    cpu::for_each_dynamic(pieces() * heads_.query, [&](int64_t task) {
      cpu::attend(head_of(task / heads_.query, task % heads_.query, qkv, attended));
    });
    return {attended.out.to(stored_qkv.scalar_type()), attended.kept};
  }

  [[nodiscard]] at::Tensor log_sums(const Attended& attended) const override { return attended.kept[0].t(); }

  [[nodiscard]] at::Tensor backward(const at::Tensor& d_out, const at::Tensor& qkv,
                                    const Attended& attended) const override {
    const TimedOp timed("attention");
    return wide_backward(widen(d_out), widen(qkv), {widen(attended.out), attended.kept})
        .to(qkv.scalar_type());
  }

 private:
  [[nodiscard]] at::Tensor wide_backward(const at::Tensor& d_out, const at::Tensor& qkv,
                                         const Attended& attended) const {
    const int64_t width = heads_.width;
    const int64_t padded = round_up(width, cpu::kQueryTile);
    at::Tensor d_qkv = qkv.new_empty(qkv.sizes());
    // Heads and pieces share keys, so each call has sums of its own, which are then added in a fixed order.
    const at::Tensor partial = qkv.new_empty({2, heads_.query, first_keys_.back(), padded});
    const cpu::Rows gradients(d_qkv), upstream(d_out), partials(partial);
    const auto partial_of = [&](int64_t part, int64_t head, int64_t piece) {
      return partials[(part * heads_.query + head) * first_keys_.back() + first_keys_[piece]];
    };
    cpu::for_each_dynamic(pieces() * heads_.query, [&](int64_t task) {
      const int64_t piece = task / heads_.query;
      const int64_t head = task % heads_.query;
      cpu::attend_backward(head_of(piece, head, qkv, attended), upstream[0] + head * width,
                           gradients[0] + head * width, partial_of(0, head, piece),
                           partial_of(1, head, piece));
    });

    d_qkv.slice(1, heads_.query * width).zero_();
    cpu::for_each_dynamic(2 * heads_.key_value, [&](int64_t column) {
      const int64_t first_head = column % heads_.key_value * group_size();
      for (int64_t piece = 0; piece < pieces(); ++piece) {
        for (int64_t key = 0; const int64_t token : plan_.pieces[piece].key_tokens) {
          float* const sum = gradients[token] + (heads_.query + column) * width;
          for (int64_t head = first_head; head < first_head + group_size(); ++head) {
            const float* term = partial_of(column / heads_.key_value, head, piece) + key * padded;
            std::transform(sum, sum + width, term, sum, std::plus());
          }
          ++key;
        }
      }
    });
    return d_qkv;
  }

  [[nodiscard]] int64_t pieces() const { return std::ssize(plan_.pieces); }
  [[nodiscard]] int64_t group_size() const { return heads_.query / heads_.key_value; }

  [[nodiscard]] cpu::AttentionHead head_of(int64_t piece, int64_t head, const at::Tensor& qkv,
                                           const Attended& attended) const {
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
            .plan = plan_,
            .piece = plan_.pieces[piece]};
  }

  cpu::AttentionPlan plan_;
  std::vector<int64_t> first_keys_{0};  ///< the offset of each piece's keys, and then the total
};

}  // namespace

std::unique_ptr<Attention> tiled_attention(const std::vector<Sequence>& sequences, Heads heads) {
  return std::make_unique<TiledAttention>(sequences, heads);
}

}  // namespace prefopt::ops
