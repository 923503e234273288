#include <algorithm>
#include <array>

#include "ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/convolution.cpp"
#include <hwy/foreach_target.h>
#include "ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

using SlabRow = std::array<float, kSlabChannels>;

/// Calls `body` with each tap of a token, and the token that it reads.
template <class Body>
HWY_INLINE void for_taps(const ConvolutionSlab& slab, int64_t token, const Body& body) {
  for (int64_t tap = 0; tap < slab.taps && token < slab.tokens; ++tap, token = slab.previous[token])
    body(tap, token);
}

HWY_INLINE void add_products(const float* left, const float* right, int64_t size, float* sums) {
  for_lanes(size, [&](auto lanes) HWY_ATTR {
    lanes.store(hn::MulAdd(lanes.load(left), lanes.load(right), lanes.load(sums)), sums);
  });
}

void sum_taps(const ConvolutionSlab& slab, int64_t token, SlabRow& sums) {
  sums.fill(0);
  for_taps(slab, token, [&](int64_t tap, int64_t read) HWY_ATTR {
    add_products(slab.x + read * slab.x_stride, slab.weights + tap * slab.stride, slab.channels, sums.data());
  });
}

void convolution_forward(const ConvolutionSlab& slab, float* out) {
  SlabRow sums;
  for (int64_t token = 0; token < slab.tokens; ++token) {
    sum_taps(slab, token, sums);
    for_lanes(slab.channels, [&](auto lanes) HWY_ATTR {
      const Vector sum = lanes.load(sums.data());
      lanes.store(hn::Mul(sum, sigmoid(sum)), out + token * slab.stride);
    });
  }
}

void convolution_backward(const ConvolutionSlab& slab, const float* d_out, float* d_x, float* d_weights) {
  SlabRow sums, d_sums;
  for (int64_t token = 0; token < slab.tokens; ++token) {
    sum_taps(slab, token, sums);
    for_lanes(slab.channels, [&](auto lanes) HWY_ATTR {
      const Vector sum = lanes.load(sums.data());
      const Vector open = sigmoid(sum);
      const Vector slope = hn::Mul(open, hn::MulAdd(sum, hn::Sub(all(1), open), all(1)));
      lanes.store(hn::Mul(slope, lanes.load(d_out + token * slab.stride)), d_sums.data());
    });
    // All that adds to this token's gradient comes from here on.
    std::fill_n(d_x + token * slab.x_stride, slab.channels, 0);
    for_taps(slab, token, [&](int64_t tap, int64_t read) HWY_ATTR {
      add_products(d_sums.data(), slab.weights + tap * slab.stride, slab.channels,
                   d_x + read * slab.x_stride);
      add_products(d_sums.data(), slab.x + read * slab.x_stride, slab.channels,
                   d_weights + tap * slab.stride);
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
