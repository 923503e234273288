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
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

// Three tokens by four outputs fill AVX2's registers.
constexpr int kTileTokens = 3;
constexpr int kTileOutputs = 4;

/// The dot products of `kTokens` tokens with up to kTileOutputs rows of the weight. It also fetches one row
/// of the next tile, so that reading the weights overlaps with the arithmetic. The sums stay in registers
/// only if all is inlined.
template <int kTokens>
HWY_NOINLINE HWY_FLATTEN void dot_tile(const DotProducts& work, int64_t token, int64_t output) {
  const auto row_at = [&](int64_t row) {
    return work.weight + std::min(row, work.outputs - 1) * work.weight_stride;
  };
  const std::array rows{row_at(output), row_at(output + 1), row_at(output + 2), row_at(output + 3)};
  const float* const ahead = row_at(output + kTileOutputs + token / kTileTokens % kTileOutputs);
  const float* const x = work.x + token * work.x_stride;
  const int64_t x_stride = work.x_stride;
  std::array<Vector, static_cast<size_t>(kTokens) * kTileOutputs> sums;
#pragma GCC unroll 12
  for (Vector& sum : sums) sum = all(0);
  for_lanes(work.depth, [&](auto lanes) HWY_ATTR {
    hwy::Prefetch(ahead + lanes.at);
    std::array<Vector, kTokens> inputs;
#pragma GCC unroll 4
    for (int own = 0; own < kTokens; ++own) inputs[own] = lanes.load(x + own * x_stride);
#pragma GCC unroll 4
    for (int row = 0; row < kTileOutputs; ++row) {
      const Vector weights = lanes.load(rows[row]);
#pragma GCC unroll 4
      for (int own = 0; own < kTokens; ++own)
        sums[own * kTileOutputs + row] = hn::MulAdd(inputs[own], weights, sums[own * kTileOutputs + row]);
    }
  });
  std::array<float, static_cast<size_t>(kTokens) * kTileOutputs> totals{};
#pragma GCC unroll 12
  for (size_t index = 0; index < totals.size(); ++index) totals[index] = work.scale * total(sums[index]);
  const int64_t count = std::min<int64_t>(kTileOutputs, work.outputs - output);
  for (int64_t own = 0; own < kTokens; ++own) {
    float* const out = work.out + (token + own) * work.out_stride + output;
    for (int64_t row = 0; row < count; ++row)
      out[row] = totals[own * kTileOutputs + row] + (work.accumulate ? out[row] : 0);
  }
}

void multiply_by_dots(const DotProducts& work, int64_t first_output, int64_t end_output) {
  constexpr int64_t kBlockTokens = 36;  // This many tokens stay in cache while the weights stream by.
  for (int64_t first = 0; first < work.tokens; first += kBlockTokens) {
    const int64_t end = std::min(first + kBlockTokens, work.tokens);
    for (int64_t output = first_output; output < end_output; output += kTileOutputs) {
      int64_t token = first;
      for (; token + kTileTokens <= end; token += kTileTokens) dot_tile<kTileTokens>(work, token, output);
      if (end - token == 2) dot_tile<2>(work, token, output);
      if (end - token == 1) dot_tile<1>(work, token, output);
    }
  }
}

/// Calls `body` with each key's number and its row of `rows`, which it fetches ahead.
template <class Body>
HWY_INLINE void for_cached_rows(const CachedQuery& query, const float* rows, const Body& body) {
  constexpr int64_t kAhead = 12;
  constexpr int64_t kLineFloats = 16;
  const auto keys = static_cast<int64_t>(query.places.size());
  for (int64_t key = 0; key < keys; ++key) {
    const float* const ahead = rows + query.places[std::min(key + kAhead, keys - 1)] * query.stride;
    for (int64_t at = 0; at < query.width; at += kLineFloats) hwy::Prefetch(ahead + at);
    body(key, rows + query.places[key] * query.stride);
  }
}

HWY_FLATTEN void attend_to_cached(const CachedQuery& query) {
  const auto keys = static_cast<int64_t>(query.places.size());
  const int64_t width = query.width;
  Floats weights(query.heads * keys);
  for_cached_rows(query, query.keys, [&](int64_t key, const float* row) HWY_ATTR {
    for (int64_t head = 0; head < query.heads; ++head)
      weights[head * keys + key] = query.scale * dot(query.queries + head * width, row, width);
  });
  for (int64_t head = 0; head < query.heads; ++head) {
    float* const own = &weights[head * keys];
    scaled_softmax(own, keys, log_sum_exp(own, keys), 1);
  }
  std::fill_n(query.out, query.heads * width, 0);
  for_cached_rows(query, query.values, [&](int64_t key, const float* row) HWY_ATTR {
    for (int64_t head = 0; head < query.heads; ++head) {
      const Vector weight = all(weights[head * keys + key]);
      float* const out = query.out + head * width;
      for_lanes(width, [&](auto lanes) HWY_ATTR {
        lanes.store(hn::MulAdd(weight, lanes.load(row), lanes.load(out)), out);
      });
    }
  });
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(multiply_by_dots);
HWY_EXPORT(attend_to_cached);

void dot_products(const DotProducts& work, int64_t first_output, int64_t end_output) {
  HWY_DYNAMIC_DISPATCH(multiply_by_dots)(work, first_output, end_output);
}

void attend_to_cache(const CachedQuery& query) { HWY_DYNAMIC_DISPATCH(attend_to_cached)(query); }

}  // namespace prefopt::ops::cpu
#endif
