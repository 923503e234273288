#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/swiglu.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

HWY_INLINE Vector quadratic(Vector x, double constant, double factor) {
  return hn::MulAdd(hn::Mul(x, all(static_cast<float>(factor))), x, all(static_cast<float>(constant)));
}

HWY_INLINE Vector gate_sigmoid(Vector x, Gate form) {
  return sigmoid(hn::Mul(x, quadratic(x, form.linear, form.cubic)));
}

void gate_forward(const float* gate, const float* up, int64_t width, Gate form, float* out) {
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    const Vector g = lanes.load(gate);
    lanes.store(hn::Mul(hn::Mul(g, gate_sigmoid(g, form)), lanes.load(up)), out);
  });
}

void gate_backward(const float* d_out, int64_t width, Gate form, float* gate, float* up) {
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    const Vector g = lanes.load(gate);
    const Vector s = gate_sigmoid(g, form);
    const Vector upstream = hn::Mul(lanes.load(d_out), s);
    const Vector slope =
        hn::MulAdd(hn::Mul(g, hn::Sub(all(1), s)), quadratic(g, form.linear, 3 * form.cubic), all(1));
    lanes.store(hn::Mul(hn::Mul(upstream, lanes.load(up)), slope), gate);
    lanes.store(hn::Mul(upstream, g), up);
  });
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(gate_forward);
HWY_EXPORT(gate_backward);

void swiglu(const float* gate, const float* up, int64_t width, Gate form, float* out) {
  HWY_DYNAMIC_DISPATCH(gate_forward)(gate, up, width, form, out);
}

void swiglu_backward(const float* d_out, int64_t width, Gate form, float* gate, float* up) {
  HWY_DYNAMIC_DISPATCH(gate_backward)(d_out, width, form, gate, up);
}

}  // namespace prefopt::ops::cpu
#endif
