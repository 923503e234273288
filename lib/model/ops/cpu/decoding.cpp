// The kernels of decoding. Each result is summed in one order, whatever else is in the batch.

#include <algorithm>
#include <array>

#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/scratch.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/decoding.cpp"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <cmath>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

constexpr int64_t kLanes = static_cast<int64_t>(hn::MaxLanes(Tag()));
// A tile's sums and factors fill the registers: 32 with AVX-512, and 16 with AVX2.
constexpr int kTileTokens = kLanes == 16 ? 4 : 3;
constexpr int kTileOutputs = kLanes == 16 ? 6 : 4;

template <int kCount>
using Pointers = std::array<const float*, kCount>;

/// Sums the lanes of each vector, by adding neighbours until `kSpan` lanes have become one. Two vectors share
/// each step, and a sum's order does not depend on the vector's place.
template <size_t kCount, int64_t kSpan = kLanes, class D = Tag>
HWY_INLINE auto totals_of(const std::array<Vector, kCount>& vectors) {
  if constexpr (kSpan == 1) {
    std::array<float, kCount * kLanes> totals;
#pragma GCC unroll 24
    for (size_t index = 0; index < kCount; ++index) hn::StoreU(vectors[index], D(), &totals[index * kLanes]);
    return totals;
  } else {
    std::array<Vector, (kCount + 1) / 2> halved;
#pragma GCC unroll 12
    for (size_t index = 0; index < halved.size(); ++index) {
      const Vector low = vectors[2 * index], high = vectors[std::min(2 * index + 1, kCount - 1)];
      halved[index] = hn::Add(hn::ConcatEven(D(), high, low), hn::ConcatOdd(D(), high, low));
    }
    return totals_of<halved.size(), kSpan / 2>(halved);
  }
}

/// The dot product of each of `left` with each of `right`, row by row. Each step calls `fetch` with its
/// offset, so that reading memory overlaps with the arithmetic. The sums stay in registers only if all is
/// inlined.
template <size_t kLeft, size_t kRight, class Fetch>
HWY_INLINE auto dots_of(const std::array<const float*, kLeft>& left,
                        const std::array<const float*, kRight>& right, int64_t depth, const Fetch& fetch) {
  std::array<Vector, kLeft * kRight> sums;
#pragma GCC unroll 24
  for (Vector& sum : sums) sum = all(0);
  for_lanes(depth, [&](auto lanes) HWY_ATTR {
    fetch(lanes.at);
    std::array<Vector, kLeft> inputs;
#pragma GCC unroll 4
    for (size_t own = 0; own < kLeft; ++own) inputs[own] = lanes.load(left[own]);
#pragma GCC unroll 6
    for (size_t row = 0; row < kRight; ++row) {
      const Vector factor = lanes.load(right[row]);
#pragma GCC unroll 4
      for (size_t own = 0; own < kLeft; ++own)
        sums[own * kRight + row] = hn::MulAdd(inputs[own], factor, sums[own * kRight + row]);
    }
  });
  return totals_of(sums);
}

/// An array of `row_at(0)`, `row_at(1)` and so on.
template <int kCount, class RowAt>
HWY_INLINE Pointers<kCount> rows_from(const RowAt& row_at) {
  Pointers<kCount> rows;
#pragma GCC unroll 8
  for (int index = 0; index < kCount; ++index) rows[index] = row_at(index);
  return rows;
}

/// Multiplies the tokens from `token` to `end` by up to kTileOutputs rows of the weight, `kTokens` at a time
/// and then fewer.
template <int kTokens = kTileTokens>
HWY_NOINLINE HWY_FLATTEN void dot_tiles(const DotProducts& work, int64_t token, int64_t end, int64_t output) {
  const auto row_at = [&](int64_t row) {
    return work.weight + std::min(output + row, work.outputs - 1) * work.weight_stride;
  };
  const auto rows = rows_from<kTileOutputs>(row_at);
  const int64_t count = std::min<int64_t>(kTileOutputs, work.outputs - output);
  // The next outputs' rows are fetched at an even pace over all the tiles, and at most a vector in each step.
  const float* ahead = row_at(kTileOutputs);
  const int64_t pace =
      std::min<int64_t>((kTileOutputs * kLanes * kTokens + end - token - 1) / (end - token), kLanes);
  for (; token + kTokens <= end; token += kTokens) {
    const auto totals =
        dots_of(rows_from<kTokens>([&](int own) { return work.x + (token + own) * work.x_stride; }), rows,
                work.depth, [&](int64_t /*at*/) {
                  hwy::Prefetch(ahead);
                  ahead += pace;
                });
#pragma GCC unroll 4
    for (int own = 0; own < kTokens; ++own) {
      float* const out = work.out + (token + own) * work.out_stride + output;
      for_lanes(count, [&](auto lanes) HWY_ATTR {
        lanes.store(hn::MulAdd(all(work.scale), lanes.load(&totals[own * kTileOutputs]),
                               work.accumulate ? lanes.load(out) : all(0)),
                    out);
      });
    }
  }
  if constexpr (kTokens > 1) {
    if (token < end) dot_tiles<kTokens - 1>(work, token, end, output);
  }
}

void multiply_by_dots(const DotProducts& work, int64_t first_output, int64_t end_output) {
  constexpr int64_t kBlockTokens = 72;  // This many tokens stay in cache while the weights stream by.
  for (int64_t first = 0; first < work.tokens; first += kBlockTokens) {
    for (int64_t output = first_output; output < end_output; output += kTileOutputs)
      dot_tiles(work, first, std::min(first + kBlockTokens, work.tokens), output);
  }
}

/// Adds `kRows` rows of a transposed weight, from `first` on, to the outputs of every token.
template <int kRows>
HWY_INLINE void add_scaled_rows(const DotProducts& work, int64_t first, int64_t output, int64_t count) {
  const auto rows =
      rows_from<kRows>([&](int row) { return work.weight + (first + row) * work.weight_stride + output; });
  for (int64_t token = 0; token < work.tokens; ++token) {
    float* const out = work.out + token * work.out_stride + output;
    std::array<Vector, kRows> factors;
    for (int row = 0; row < kRows; ++row)
      factors[row] = all(work.scale * work.x[token * work.x_stride + first + row]);
    const bool adds = first > 0 || work.accumulate;
    for_lanes(count, [&](auto lanes) HWY_ATTR {
      Vector sum = adds ? lanes.load(out) : all(0);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) sum = hn::MulAdd(factors[row], lanes.load(rows[row]), sum);
      lanes.store(sum, out);
    });
  }
}

void multiply_by_rows(const DotProducts& work, int64_t first_output, int64_t end_output) {
  constexpr int kRows = 8;
  int64_t row = 0;
  for (; row + kRows <= work.depth; row += kRows)
    add_scaled_rows<kRows>(work, row, first_output, end_output - first_output);
  for (; row < work.depth; ++row) add_scaled_rows<1>(work, row, first_output, end_output - first_output);
}

/// Weighs the values for `kHeads` heads, in `kVectors` vectors of their width from `lanes` on.
template <int kHeads, int kVectors, class Part>
HWY_INLINE void weigh_values(const CachedQuery& query, const float* weights, int64_t stride, Part lanes,
                             float* out) {
  std::array<Vector, static_cast<size_t>(kHeads) * kVectors> sums;
#pragma GCC unroll 16
  for (Vector& sum : sums) sum = all(0);
  for (const int64_t place : query.places) {
#pragma GCC unroll 4
    for (int part = 0; part < kVectors; ++part) {
      const Vector value = lanes.load(query.values + place * query.stride + part * kLanes);
#pragma GCC unroll 4
      for (int head = 0; head < kHeads; ++head)
        sums[head * kVectors + part] =
            hn::MulAdd(all(weights[head * stride]), value, sums[head * kVectors + part]);
    }
    ++weights;
  }
#pragma GCC unroll 16
  for (int index = 0; index < kHeads * kVectors; ++index)
    lanes.store(sums[index], out + index / kVectors * query.width + index % kVectors * kLanes);
}

/// Attends with the heads from `head` on, `kHeads` at a time and then fewer. They share each read of the
/// cache.
template <int kHeads = kTileTokens>
HWY_NOINLINE HWY_FLATTEN void attend_with_heads(const CachedQuery& query, int64_t head) {
  constexpr int64_t kKeys = 4, kVectors = kLanes == 16 ? 4 : 3, kAhead = 12;
  const auto keys = static_cast<int64_t>(query.places.size());
  const int64_t width = query.width, stride = keys + kKeys;
  thread_local Floats scratch;
  if (std::ssize(scratch) < kHeads * stride) scratch.resize(2 * stride * kHeads);
  float* const weights = scratch.data();
  const auto offset_of = [&](int64_t key) { return query.places[std::min(key, keys - 1)] * query.stride; };
  for (; head + kHeads <= query.heads; head += kHeads) {
    const auto queries = rows_from<kHeads>([&](int own) { return query.queries + (head + own) * width; });
    for (int64_t key = 0; key < keys; key += kKeys) {
      const auto ahead = rows_from<2 * kKeys>([&](int own) {
        return own < kKeys ? query.keys + offset_of(key + kAhead + own)
                           : query.values + offset_of(key + own - kKeys);
      });
      const auto totals =
          dots_of(queries, rows_from<kKeys>([&](int own) { return query.keys + offset_of(key + own); }),
                  width, [&](int64_t at) {
#pragma GCC unroll 8
                    for (const float* row : ahead) hwy::Prefetch(row + at);
                  });
#pragma GCC unroll 4
      for (int own = 0; own < kHeads; ++own)
        std::copy_n(&totals[own * kKeys], kKeys, weights + own * stride + key);
    }
    for (int own = 0; own < kHeads; ++own) {
      float* const scores = weights + own * stride;
      const float largest = largest_of(scores, keys);
      const double sink =
          query.sinks != nullptr ? std::exp(double{query.sinks[head + own]} - largest * query.scale) : 0;
      const auto share =
          static_cast<float>(1 / (exponentials(scores, keys, largest, query.scale, scores) + sink));
      for_lanes(keys,
                [&](auto lanes) HWY_ATTR { lanes.store(hn::Mul(lanes.load(scores), all(share)), scores); });
    }
    float* const out = query.out + head * width;
    int64_t at = 0;
    for (; at + kVectors * kLanes <= width; at += kVectors * kLanes)
      weigh_values<kHeads, kVectors>(query, weights, stride, Lanes<true>{at, 0}, out);
    for (; at < width; at += kLanes)
      weigh_values<kHeads, 1>(query, weights, stride,
                              Lanes<false>{at, static_cast<size_t>(std::min<int64_t>(kLanes, width - at))},
                              out);
  }
  if constexpr (kHeads > 1) {
    if (head < query.heads) attend_with_heads<kHeads - 1>(query, head);
  }
}

void attend_to_cached(const CachedQuery& query) { attend_with_heads(query, 0); }

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(multiply_by_dots);
HWY_EXPORT(multiply_by_rows);
HWY_EXPORT(attend_to_cached);

void dot_products(const DotProducts& work, int64_t first_output, int64_t end_output) {
  (work.is_transposed ? HWY_DYNAMIC_POINTER(multiply_by_rows) : HWY_DYNAMIC_POINTER(multiply_by_dots))(
      work, first_output, end_output);
}

void attend_to_cache(const CachedQuery& query) { HWY_DYNAMIC_DISPATCH(attend_to_cached)(query); }

}  // namespace prefopt::ops::cpu
#endif
