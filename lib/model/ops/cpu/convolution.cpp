#include <array>

#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/convolution.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

/// The rows that a token's taps read, which near a root are fewer than the taps.
struct Window {
  Window(const ConvolutionSlab& slab, int64_t token) {
    for (; taps < slab.taps && token < slab.tokens; token = slab.previous[token])
      rows[taps++] = token * slab.x_stride;
  }

  template <class Lanes>
  [[nodiscard]] HWY_INLINE Vector sum(const ConvolutionSlab& slab, Lanes lanes) const {
    Vector sum = all(0);
    for (int64_t tap = 0; tap < taps; ++tap)
      sum = hn::MulAdd(lanes.load(slab.x + rows[tap]), lanes.load(slab.weights + tap * slab.stride), sum);
    return sum;
  }

  std::array<int64_t, kMostTaps> rows{};
  int64_t taps = 0;
};

void convolution_forward(const ConvolutionSlab slab, float* out) {
  for (int64_t token = 0; token < slab.tokens; ++token) {
    const Window window(slab, token);
    for_lanes(slab.channels, [&](auto lanes) HWY_ATTR {
      const Vector sum = window.sum(slab, lanes);
      lanes.store(slab.has_silu ? hn::Mul(sum, sigmoid(sum)) : sum, out + token * slab.stride);
    });
  }
}

void convolution_backward(const ConvolutionSlab slab, const float* d_out, float* d_x, float* d_weights) {
  for (int64_t token = 0; token < slab.tokens; ++token) {
    const Window window(slab, token);
    for_lanes(slab.channels, [&](auto lanes) HWY_ATTR {
      Vector d_sum = lanes.load(d_out + token * slab.stride);
      if (slab.has_silu) {
        const Vector sum = window.sum(slab, lanes), open = sigmoid(sum);
        d_sum = hn::Mul(hn::Mul(open, hn::MulAdd(sum, hn::Sub(all(1), open), all(1))), d_sum);
      }
      for (int64_t tap = 0; tap < window.taps; ++tap) {
        float* const d_read = d_x + window.rows[tap];
        float* const d_weight = d_weights + tap * slab.stride;
        // A token's own term is the first of its gradient.
        lanes.store(hn::MulAdd(d_sum, lanes.load(slab.weights + tap * slab.stride),
                               tap == 0 ? all(0) : lanes.load(d_read)),
                    d_read);
        lanes.store(hn::MulAdd(d_sum, lanes.load(slab.x + window.rows[tap]), lanes.load(d_weight)), d_weight);
      }
    });
  }
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(convolution_forward);
HWY_EXPORT(convolution_backward);

void convolve(const ConvolutionSlab& slab, float* out) {
  HWY_DYNAMIC_DISPATCH(convolution_forward)(slab, out);
}

void convolve_backward(const ConvolutionSlab& slab, const float* d_out, float* d_x, float* d_weights) {
  HWY_DYNAMIC_DISPATCH(convolution_backward)(slab, d_out, d_x, d_weights);
}

}  // namespace prefopt::ops::cpu
#endif
