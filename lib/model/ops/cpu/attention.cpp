// Flash attention with the scores transposed: a row for each key, and a lane for each query. So the softmax
// runs down the columns with no sum across lanes, and keys and values are never transposed.

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/arithmetic.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/scratch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/attention.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/product-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

constexpr int64_t kKeyBlock = 96;

/// Copies a head's keys or values into a dense matrix.
Floats gather(const AttentionHead& head, const float* rows) {
  Floats dense(head.keys() * head.width);
  for (int64_t key = 0; key < head.keys(); ++key)
    std::copy_n(rows + head.piece.key_tokens[key] * head.stride, head.width, dense.data() + key * head.width);
  return dense;
}

/// Up to kQueryTile consecutive queries, and the keys that any of them sees.
struct Tile {
  Tile(const AttentionHead& its_head, const AttentionPiece::Tile& planned)
      : head(its_head),
        row(planned.queries.begin),
        count(planned.queries.length),
        last_position(planned.last_position) {
    for (const auto& [begin, length] : planned.keys) {
      for (int64_t first = 0; first < length; first += kKeyBlock)
        blocks.push_back({begin + first, std::min(kKeyBlock, length - first)});
    }
  }

  /// Copies the tile's rows of a tensor, scaled, to `out[query * query_stride + element * element_stride]`.
  void read(const float* rows, int64_t stride, float scale, Floats& out, int64_t query_stride,
            int64_t element_stride) const {
    for (int64_t query = 0; query < count; ++query) {
      for (int64_t element = 0; element < head.width; ++element)
        out[query * query_stride + element * element_stride] = scale * rows[(row + query) * stride + element];
    }
  }

  /// Computes `scores[key][query]` for a block of keys. A key that the query cannot see gets minus infinity.
  void score(const Floats& keys, int64_t first, int64_t size, const Floats& queries, Floats& scores) const {
    constexpr float kHidden = -std::numeric_limits<float>::infinity();
    multiply({scores.data(), &keys[first * head.width], head.width, 1, queries.data(), size, head.width,
              kQueryTile, false});
    for (int64_t key = 0; key < size; ++key) {
      float* const lanes = &scores[key * kQueryTile];
      const int64_t token = head.piece.key_tokens[first + key];
      if (token > row) std::fill_n(lanes, token - row, kHidden);
      if (const int64_t end = head.plan.ends[token] - row; end < count)
        std::fill(lanes + end, lanes + count, kHidden);
      const int64_t beyond = head.plan.positions[token] + head.window;
      for (int64_t query = 0; head.window > 0 && beyond <= last_position && query < count; ++query) {
        if (head.plan.positions[row + query] >= beyond) lanes[query] = kHidden;
      }
    }
  }

  const AttentionHead& head;
  int64_t row;
  int64_t count;
  int64_t last_position;
  std::vector<TokenRange> blocks;  ///< ranges of the piece's keys
};

/// Turns a block's scores into weights relative to the largest so far, and rescales what came before.
void update_softmax(Floats& scores, int64_t keys, Floats& largest, Floats& sums, Floats& out) {
  for_lanes(kQueryTile, [&](auto lanes) HWY_ATTR {
    const Vector before = lanes.load(largest.data());
    Vector shift = before;
    for (int64_t key = 0; key < keys; ++key) shift = hn::Max(shift, lanes.load(&scores[key * kQueryTile]));
    Vector sum = all(0);
    for (int64_t key = 0; key < keys; ++key) {
      const Vector weight = exponential(hn::Sub(lanes.load(&scores[key * kQueryTile]), shift));
      lanes.store(weight, &scores[key * kQueryTile]);
      sum = hn::Add(sum, weight);
    }
    const Vector decay = exponential(hn::Sub(before, shift));
    lanes.store(shift, largest.data());
    lanes.store(hn::MulAdd(lanes.load(sums.data()), decay, sum), sums.data());
    for (size_t at = 0; at < out.size(); at += kQueryTile)
      lanes.store(hn::Mul(lanes.load(&out[at]), decay), &out[at]);
  });
}

void attention_forward(const AttentionHead& head) {
  const int64_t width = head.width;
  const Floats keys = gather(head, head.key), values = gather(head, head.value);
  Floats queries(width * kQueryTile), out(width * kQueryTile), scores(kKeyBlock * kQueryTile);
  Floats largest(kQueryTile), sums(kQueryTile);
  for (const AttentionPiece::Tile& planned : head.piece.tiles) {
    const Tile tile(head, planned);
    tile.read(head.query, head.stride, head.scale, queries, 1, kQueryTile);
    // The maximum starts finite, since a window or a branch may hide a whole block from a query.
    std::ranges::fill(largest, std::numeric_limits<float>::lowest());
    std::ranges::fill(sums, 0);
    std::ranges::fill(out, 0);
    for (const auto& [key, size] : tile.blocks) {
      tile.score(keys, key, size, queries, scores);
      update_softmax(scores, size, largest, sums, out);
      multiply({out.data(), &values[key * width], 1, width, scores.data(), width, size, kQueryTile, true});
    }
    for (int64_t query = 0; query < tile.count; ++query) {
      float* const result = head.out + (tile.row + query) * head.out_stride;
      const float share = 1 / sums[query];
      for (int64_t element = 0; element < width; ++element)
        result[element] = share * out[element * kQueryTile + query];
      head.log_sums[tile.row + query] = largest[query] + std::log(sums[query]);
    }
  }
}

/// Turns a block's scores into weights, and the weights' gradient into the scores'.
void differentiate_softmax(Floats& scores, Floats& d_weights, int64_t keys, const Floats& log_sums,
                           const Floats& means) {
  for_lanes(kQueryTile, [&](auto lanes) HWY_ATTR {
    const Vector log_sum = lanes.load(log_sums.data());
    const Vector mean = lanes.load(means.data());
    for (int64_t at = 0; at < keys * kQueryTile; at += kQueryTile) {
      const Vector weight = exponential(hn::Sub(lanes.load(&scores[at]), log_sum));
      lanes.store(weight, &scores[at]);
      lanes.store(hn::Mul(weight, hn::Sub(lanes.load(&d_weights[at]), mean)), &d_weights[at]);
    }
  });
}

void attention_backward(const AttentionHead& head, const float* d_out, float* d_query, float* d_keys,
                        float* d_values) {
  const int64_t width = head.width;
  const int64_t padded = round_up(width, kQueryTile);
  const Floats keys = gather(head, head.key), values = gather(head, head.value);
  Floats queries(width * kQueryTile), upstream(width * kQueryTile), d_queries(width * kQueryTile);
  Floats query_rows(kQueryTile * padded), upstream_rows(kQueryTile * padded);
  Floats scores(kKeyBlock * kQueryTile), d_scores(kKeyBlock * kQueryTile);
  Floats log_sums(kQueryTile), means(kQueryTile);
  std::fill_n(d_keys, head.keys() * padded, 0);
  std::fill_n(d_values, head.keys() * padded, 0);
  for (const AttentionPiece::Tile& planned : head.piece.tiles) {
    const Tile tile(head, planned);
    tile.read(head.query, head.stride, head.scale, queries, 1, kQueryTile);
    tile.read(head.query, head.stride, head.scale, query_rows, padded, 1);
    tile.read(d_out, head.out_stride, 1, upstream, 1, kQueryTile);
    tile.read(d_out, head.out_stride, 1, upstream_rows, padded, 1);
    for (int64_t query = 0; query < tile.count; ++query) {
      log_sums[query] = head.log_sums[tile.row + query];
      means[query] =
          dot(&upstream_rows[query * padded], head.out + (tile.row + query) * head.out_stride, width);
    }
    // Lanes past `count` hold stale values, and nothing sums across them.
    for (const auto& [key, size] : tile.blocks) {
      tile.score(keys, key, size, queries, scores);
      multiply(
          {d_scores.data(), &values[key * width], width, 1, upstream.data(), size, width, kQueryTile, false});
      differentiate_softmax(scores, d_scores, size, log_sums, means);
      multiply({d_values + key * padded, scores.data(), kQueryTile, 1, upstream_rows.data(), size, tile.count,
                padded, true});
      multiply({d_keys + key * padded, d_scores.data(), kQueryTile, 1, query_rows.data(), size, tile.count,
                padded, true});
      multiply({d_queries.data(), &keys[key * width], 1, width, d_scores.data(), width, size, kQueryTile,
                key != tile.blocks[0].begin});
    }
    for (int64_t query = 0; query < tile.count; ++query) {
      for (int64_t element = 0; element < width; ++element)
        d_query[(tile.row + query) * head.stride + element] =
            head.scale * d_queries[element * kQueryTile + query];
    }
  }
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(attention_forward);
HWY_EXPORT(attention_backward);

void attend(const AttentionHead& head) { HWY_DYNAMIC_DISPATCH(attention_forward)(head); }

void attend_backward(const AttentionHead& head, const float* d_out, float* d_query, float* d_keys,
                     float* d_values) {
  HWY_DYNAMIC_DISPATCH(attention_backward)(head, d_out, d_query, d_keys, d_values);
}

}  // namespace prefopt::ops::cpu
#endif
