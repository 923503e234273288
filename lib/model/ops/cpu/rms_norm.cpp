#include <cmath>

#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/rms_norm.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

HWY_INLINE float inverse_root(Vector squares, int64_t width, float epsilon) {
  return 1 / std::sqrt(total(squares) / static_cast<float>(width) + epsilon);
}

void norm_forward(const float* x, const float* branch, const float* weight, int64_t width, float epsilon,
                  float offset, float* sum, float* normed) {
  Vector squares = all(0);
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    Vector value = lanes.load(x);
    if (branch != nullptr) {
      value = hn::Add(value, lanes.load(branch));
      lanes.store(value, sum);
    }
    squares = hn::MulAdd(value, value, squares);
  });
  const Vector scale = all(inverse_root(squares, width, epsilon));
  const float* input = branch != nullptr ? sum : x;
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    lanes.store(hn::Mul(hn::Mul(lanes.load(input), scale), hn::Add(lanes.load(weight), all(offset))), normed);
  });
}

void norm_backward(const float* d_normed, const float* d_residual, const float* sum, const float* weight,
                   int64_t width, float epsilon, float offset, float* d_sum, float* d_weight) {
  Vector squares = all(0);
  Vector products = all(0);
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    const Vector value = lanes.load(sum);
    squares = hn::MulAdd(value, value, squares);
    products =
        hn::MulAdd(hn::Mul(lanes.load(d_normed), hn::Add(lanes.load(weight), all(offset))), value, products);
  });
  const float scale = inverse_root(squares, width, epsilon);
  const Vector along = all(total(products) * scale / static_cast<float>(width));
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    const Vector unit = hn::Mul(lanes.load(sum), all(scale));
    const Vector upstream = lanes.load(d_normed);
    const Vector across =
        hn::NegMulAdd(unit, along, hn::Mul(upstream, hn::Add(lanes.load(weight), all(offset))));
    lanes.store(hn::MulAdd(across, all(scale), d_residual != nullptr ? lanes.load(d_residual) : all(0)),
                d_sum);
    lanes.store(hn::MulAdd(upstream, unit, lanes.load(d_weight)), d_weight);
  });
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(norm_forward);
HWY_EXPORT(norm_backward);

void add_rms_norm(const float* x, const float* branch, const float* weight, int64_t width, float epsilon,
                  float offset, float* sum, float* normed) {
  HWY_DYNAMIC_DISPATCH(norm_forward)(x, branch, weight, width, epsilon, offset, sum, normed);
}

void add_rms_norm_backward(const float* d_normed, const float* d_residual, const float* sum,
                           const float* weight, int64_t width, float epsilon, float offset, float* d_sum,
                           float* d_weight) {
  HWY_DYNAMIC_DISPATCH(norm_backward)(d_normed, d_residual, sum, weight, width, epsilon, offset, d_sum,
                                      d_weight);
}

}  // namespace prefopt::ops::cpu
#endif
