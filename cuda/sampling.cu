// Picks tokens from logits, a block for each draw. The weights are integers, so their sums are exact in any
// order, and a search that narrows its range step by step never contradicts itself.

#include <cfloat>

#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

/// The weight of the likeliest token. One that is 10^12 times less likely is never picked.
constexpr float kFullWeight = 0x1p40F;
/// The parts into which a search divides its range at each step.
constexpr int kWays = kThreads / kWarp;

using Weight = unsigned long long;  // NOLINT(google-runtime-int): the type that CUDA shuffles

/// One row of logits. Logits are compared by their keys, which are integers in the same order.
template <class T>
struct LogitRow {
  static constexpr int kKeyBits = 8 * sizeof(T);

  __device__ static uint32_t key_of(float logit) {
    const uint32_t bits = __float_as_uint(logit + 0.0F);  // The sum turns minus zero into zero.
    return ((bits >> 31) != 0 ? ~bits : bits | 0x8000'0000U) >> (32 - kKeyBits);
  }
  __device__ Weight weight_of(float logit) const {
    return static_cast<Weight>(kFullWeight * __expf((logit - largest) * inv_temperature));
  }

  /// Calls `body` with each token of a range that falls to this thread, and its logit.
  template <class Body>
  __device__ void for_each(ThreadGroup team, int64_t begin, int64_t end, const Body& body) const {
    for_lanes<T>(team, begin, end, aligned(logits + begin), [&](auto lanes) {
      auto values = lanes.load(logits);
      PREFOPT_UNROLL
      for (int i = 0; i < lanes.kSize; ++i) body(static_cast<int>(lanes.at) + i, values[i]);
    });
  }

  template <class Weigh>
  __device__ Weight sum(const Weigh& weigh) const {
    Weight total = 0;
    for_each(this_block(), 0, width, [&](int token, float logit) { total += weigh(token, logit); });
    return reduce_block(total, Add());
  }

  /// Finds the first token where the running sum of `weigh` exceeds `target`. Each warp sums one part.
  template <class Weigh>
  __device__ int first_beyond(Weight target, const Weigh& weigh) const {
    __shared__ Array<Weight, kWays> sums;
    int begin = 0, span = 1;
    while (span < width) span *= kWays;
    while ((span /= kWays) > 0) {
      const int own = begin + static_cast<int>(threadIdx.x / kWarp) * span;
      Weight total = 0;
      if (own < width) {
        for_each({threadIdx.x % kWarp, kWarp}, own, own + span < width ? own + span : width,
                 [&](int token, float logit) { total += weigh(token, logit); });
      }
      total = reduce_lanes(total, kWarp, Add());
      if (threadIdx.x % kWarp == 0) sums[static_cast<int>(threadIdx.x / kWarp)] = total;
      __syncthreads();
      for (int way = 0; way < kWays - 1 && sums[way] <= target; ++way, begin += span) target -= sums[way];
      __syncthreads();
    }
    return begin;
  }

  /// The highest key such that the tokens from it upward weigh `needed` or more. It finds two bits at a time.
  __device__ uint32_t least_key_for(Weight needed) const {
    uint32_t found = 0;
    for (int shift = kKeyBits - 2; shift >= 0; shift -= 2) {
      Array<Weight, 3> sums{};
      for_each(this_block(), 0, width, [&](int /*token*/, float logit) {
        const uint32_t key = key_of(logit);
        if (key < found + (1U << shift)) return;
        const Weight weight = weight_of(logit);
        for (int way = 0; way < 3; ++way) sums[way] += key >= found + ((way + 1U) << shift) ? weight : 0;
      });
      uint32_t ways = 0;
      PREFOPT_UNROLL
      for (int way = 0; way < 3; ++way) ways += reduce_block(sums[way], Add()) >= needed ? 1 : 0;
      found += ways << shift;
    }
    return found;
  }

  const T* logits;
  int width;
  float inv_temperature;
  float largest = -FLT_MAX;
};

/// Returns `share * total`, rounded down and at most `total - 1`.
__device__ Weight share_of(Weight total, double share) {
  const auto part = static_cast<Weight>(share * static_cast<double>(total));
  return part < total ? part : total - 1;
}

/// Draws from the nucleus: the likeliest tokens that reach `top_p`. Ties go to the lower token id.
template <class T>
__device__ int draw_from_nucleus(const LogitRow<T>& row, Weight total, double top_p, double uniform) {
  const Weight needed = share_of(total, top_p) + 1;
  const uint32_t least = row.least_key_for(needed);
  const Weight above =
      row.sum([&](int, float logit) { return row.key_of(logit) > least ? row.weight_of(logit) : 0; });
  const int last_tie = row.first_beyond(needed - above - 1, [&](int, float logit) {
    return row.key_of(logit) == least ? row.weight_of(logit) : 0;
  });
  const auto weigh = [&](int token, float logit) {
    const uint32_t key = row.key_of(logit);
    return key > least || (key == least && token <= last_tie) ? row.weight_of(logit) : 0;
  };
  return row.first_beyond(share_of(row.sum(weigh), uniform), weigh);
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    pick(const T* logits, int64_t width, const ops::Draw* draws, int64_t count, float inv_temperature,
         bool is_greedy, double top_p, ops::PickedToken* picked) {
  for (int64_t index = blockIdx.x; index < count; index += gridDim.x) {
    LogitRow<T> row{logits + draws[index].row * width, static_cast<int>(width), inv_temperature};
    float largest = -FLT_MAX;
    row.for_each(this_block(), 0, width, [&](int, float logit) {
      largest = fabsf(logit) <= FLT_MAX ? fmaxf(largest, logit) : INFINITY;
    });
    row.largest = reduce_block(largest, [](float a, float b) { return fmaxf(a, b); });
    if (row.largest > FLT_MAX) {
      if (threadIdx.x == 0) picked[index] = {0, NAN};
      continue;
    }

    const auto weigh = [&](int, float logit) { return row.weight_of(logit); };
    const Weight total = row.sum(weigh);
    int token = 0;
    if (is_greedy) {
      token = row.first_beyond(0, [&](int, float logit) { return logit == row.largest ? Weight{1} : 0; });
    } else if (top_p < 1) {
      token = draw_from_nucleus(row, total, top_p, draws[index].uniform);
    } else {
      token = row.first_beyond(share_of(total, draws[index].uniform), weigh);
    }
    if (threadIdx.x > 0) continue;
    picked[index] = {token, (static_cast<float>(row.logits[token]) - row.largest) * inv_temperature -
                                logf(static_cast<float>(total) / kFullWeight)};
  }
}

}  // namespace

void pick_tokens(Context context, const void* logits, int64_t width, const ops::Draw* draws, int64_t count,
                 double temperature, double top_p, ops::PickedToken* picked) {
  const double inv_temperature = temperature == 0 ? 1 : std::min<double>(1 / temperature, FLT_MAX);
  launch(context, pick<float>, pick<Bf16>, count, logits, width, draws, count, inv_temperature,
         temperature == 0, top_p, picked);
}

}  // namespace prefopt::cuda
