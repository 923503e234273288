#include <algorithm>

#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/adamw.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

double add_squares(const float* values, int64_t size) {
  constexpr int64_t kBlock = 1024;  // short enough for a float sum
  double sum = 0;
  for (int64_t begin = 0; begin < size; begin += kBlock) {
    Vector squares = all(0);
    for_lanes(std::min(kBlock, size - begin), [&](auto lanes) HWY_ATTR {
      const Vector value = lanes.load(values + begin);
      squares = hn::MulAdd(value, value, squares);
    });
    sum += total(squares);
  }
  return sum;
}

void update(float* weight, float* gradient, float* first, float* second, int64_t size,
            const AdamWStep& step) {
  const auto rounded = [](double value) HWY_ATTR { return all(static_cast<float>(value)); };
  const Vector gradient_scale = rounded(step.gradient_scale);
  const Vector weight_scale = rounded(step.weight_scale);
  const Vector first_rate = rounded(1 - step.beta1);
  const Vector second_rate = rounded(1 - step.beta2);
  const Vector beta2 = rounded(step.beta2);
  const Vector step_size = rounded(step.step_size);
  const Vector correction = rounded(1 / step.root_correction);
  const Vector epsilon = rounded(step.epsilon);
  for_lanes(size, [&](auto lanes) HWY_ATTR {
    const Vector g = hn::Mul(lanes.load(gradient), gradient_scale);
    const Vector m = hn::MulAdd(hn::Sub(g, lanes.load(first)), first_rate, lanes.load(first));
    const Vector v = hn::MulAdd(hn::Mul(g, second_rate), g, hn::Mul(lanes.load(second), beta2));
    const Vector direction = hn::Div(m, hn::MulAdd(hn::Sqrt(v), correction, epsilon));
    lanes.store(hn::NegMulAdd(direction, step_size, hn::Mul(lanes.load(weight), weight_scale)), weight);
    lanes.store(m, first);
    lanes.store(v, second);
    lanes.store(all(0), gradient);
  });
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(add_squares);
HWY_EXPORT(update);

double sum_of_squares(const float* values, int64_t size) {
  return HWY_DYNAMIC_DISPATCH(add_squares)(values, size);
}

void adamw(float* weight, float* gradient, float* first, float* second, int64_t size, const AdamWStep& step) {
  HWY_DYNAMIC_DISPATCH(update)(weight, gradient, first, second, size, step);
}

}  // namespace prefopt::ops::cpu
#endif
