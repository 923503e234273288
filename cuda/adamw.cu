#include <cfloat>

#include "cuda/lanes.cuh"
#include "model/ops/update/dynamic_map.h"

namespace prefopt::cuda {
namespace {

constexpr int64_t kMostPartials = 4096;

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    add_squares(const float* values, int64_t size, double* partials) {
  double sum = 0;
  for_lanes<float>(this_grid(), 0, size, aligned(values), [&](auto lanes) {
    auto pack = lanes.load(values);
    float squares = 0;
    for (int i = 0; i < lanes.kSize; ++i) squares += pack[i] * pack[i];
    sum += squares;
  });
  sum = reduce_block(sum, Add());
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

/// Updates the weights from the moments `m` and `v`, which it advances by one step, and zeroes the gradient.
template <int kCount, class T>
__device__ void update_lanes(Lanes<kCount> lanes, const ops::AdamWRates& rates, float* weight,
                             float* gradient, T* copy, Floats<kCount>& m, Floats<kCount>& v) {
  auto w = lanes.load(weight);
  auto g = lanes.load(gradient);
  for (int i = 0; i < kCount; ++i) {
    const float clipped = g[i] * rates.gradient_scale;
    m[i] += (clipped - m[i]) * rates.first_rate;
    v[i] = v[i] * rates.beta2 + clipped * rates.second_rate * clipped;
    w[i] =
        w[i] * rates.weight_scale - rates.step_size * m[i] / (sqrtf(v[i]) * rates.correction + rates.epsilon);
  }
  lanes.store(w, weight);
  lanes.store({}, gradient);
  if (copy != nullptr) lanes.store(w, copy);
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    update(float* weight, float* gradient, float* first, float* second, T* copy, int64_t size,
           ops::AdamWRates rates) {
  for_lanes<T>(this_grid(), 0, size, aligned(weight, gradient, first, second, copy), [&](auto lanes) {
    auto m = lanes.load(first);
    auto v = lanes.load(second);
    update_lanes(lanes, rates, weight, gradient, copy, m, v);
    lanes.store(m, first);
    lanes.store(v, second);
  });
}

__device__ float magnitude_of(const ops::DynamicMap& map, float level) {
  float cells = map.first, width = level < cells ? 0 : map.width[0];
  PREFOPT_UNROLL
  for (int decade = 1; decade < ops::DynamicMap::kDecades; ++decade) {
    if (level < 2 * cells) continue;
    cells *= 2;
    width = map.width[decade];
  }
  return level >= 2 * cells ? 1 : (level + 0.5F - cells * ops::DynamicMap::kShift) * width;
}

/// The nearest level to a magnitude, but never the level of 0.
__device__ float level_of(const ops::DynamicMap& map, float magnitude) {
  float cells = map.first, per_width = map.per_width[0];
  PREFOPT_UNROLL
  for (int decade = 1; decade < ops::DynamicMap::kDecades; ++decade) {
    if (magnitude <= map.above[decade]) continue;
    cells *= 2;
    per_width = map.per_width[decade];
  }
  if (magnitude > map.above[ops::DynamicMap::kDecades]) return 2 * cells;
  return fminf(fmaxf(floorf(magnitude * per_width + cells * ops::DynamicMap::kShift), cells), 2 * cells - 1);
}

/// A warp takes one block of the moments, and each of its threads eight codes in one word.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    update_codes(float* weight, float* gradient, ops::MomentCodes first, ops::MomentCodes second, T* copy,
                 int64_t size, ops::AdamWRates rates, ops::DynamicMap signed_map,
                 ops::DynamicMap unsigned_map) {
  constexpr int kEach = ops::kMomentBlock / kWarp;
  static_assert(kEach == sizeof(uint64_t));
  const auto larger = [](float a, float b) { return fmaxf(a, b); };
  const ThreadGroup grid = this_grid();
  for (int64_t word = grid.rank; word < size / kEach; word += grid.size) {
    const int64_t block = word / kWarp;
    uint64_t& first_word = reinterpret_cast<uint64_t*>(first.codes)[word];
    uint64_t& second_word = reinterpret_cast<uint64_t*>(second.codes)[word];
    const float first_scale = first.absmax[block], second_scale = second.absmax[block];
    uint64_t first_codes = first_word, second_codes = second_word;
    Floats<kEach> m, v;
    PREFOPT_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const float level = static_cast<float>(static_cast<uint8_t>(first_codes >> (8 * i))) - ops::kSignedZero;
      m[i] = copysignf(magnitude_of(signed_map, fabsf(level)), level) * first_scale;
      v[i] =
          magnitude_of(unsigned_map, static_cast<float>(static_cast<uint8_t>(second_codes >> (8 * i))) + 1) *
          second_scale;
    }
    update_lanes(Lanes<kEach>{word * kEach}, rates, weight, gradient, copy, m, v);

    float first_most = 0, second_most = 0;
    for (int i = 0; i < kEach; ++i) {
      first_most = fmaxf(first_most, fabsf(m[i]));
      second_most = fmaxf(second_most, v[i]);
    }
    first_most = reduce_lanes(first_most, kWarp, larger);
    second_most = reduce_lanes(second_most, kWarp, larger);
    const float per_first = 1 / fmaxf(first_most, FLT_MIN), per_second = 1 / fmaxf(second_most, FLT_MIN);
    first_codes = second_codes = 0;
    PREFOPT_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const float magnitude = fabsf(m[i]) * per_first;
      const float level = magnitude > signed_map.above[0] ? level_of(signed_map, magnitude) : 0;
      const float first_code = fmaxf(copysignf(level, m[i]) + ops::kSignedZero, 0);
      const float second_code = v[i] > 0 ? level_of(unsigned_map, v[i] * per_second) - 1 : 0;
      first_codes |= uint64_t{static_cast<uint8_t>(first_code)} << (8 * i);
      second_codes |= uint64_t{static_cast<uint8_t>(second_code)} << (8 * i);
    }
    first_word = first_codes;
    second_word = second_codes;
    if (threadIdx.x % kWarp != 0) continue;
    first.absmax[block] = first_most;
    second.absmax[block] = second_most;
  }
}

}  // namespace

int64_t square_partials(int64_t size) { return std::min(divide_up(size, kBlockElements), kMostPartials); }

void sum_of_squares(void* stream, const float* values, int64_t size, double* partials) {
  launch(add_squares, square_partials(size), stream, values, size, partials);
}

void adamw(Context context, float* weight, float* gradient, float* first, float* second, void* copy,
           int64_t size, const ops::AdamWStep& step) {
  launch(context, update<float>, update<Bf16>, divide_up(size, kBlockElements), weight, gradient, first,
         second, copy, size, ops::AdamWRates(step));
}

void adamw_8bit(Context context, float* weight, float* gradient, ops::MomentCodes first,
                ops::MomentCodes second, void* copy, int64_t size, const ops::AdamWStep& step) {
  launch(context, update_codes<float>, update_codes<Bf16>, divide_up(size, kBlockElements), weight, gradient,
         first, second, copy, size, ops::AdamWRates(step), ops::kSignedMap, ops::kUnsignedMap);
}

}  // namespace prefopt::cuda
