#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/rope.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

void rotate(float* row, int64_t heads, int64_t head_width, int64_t half, const float* cos, const float* sin,
            float direction) {
  for (float* low = row; low < row + heads * head_width; low += head_width) {
    float* high = low + half;
    for_lanes(half, [&](auto lanes) HWY_ATTR {
      const Vector a = lanes.load(low);
      const Vector b = lanes.load(high);
      const Vector c = lanes.load(cos);
      const Vector s = hn::Mul(lanes.load(sin), all(direction));
      lanes.store(hn::NegMulAdd(b, s, hn::Mul(a, c)), low);
      lanes.store(hn::MulAdd(a, s, hn::Mul(b, c)), high);
    });
  }
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(rotate);

void rope(float* row, int64_t heads, int64_t head_width, int64_t half, const float* cos, const float* sin,
          float direction) {
  HWY_DYNAMIC_DISPATCH(rotate)(row, heads, head_width, half, cos, sin, direction);
}

}  // namespace prefopt::ops::cpu
#endif
