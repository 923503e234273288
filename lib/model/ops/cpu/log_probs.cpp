#include <algorithm>
#include <cmath>
#include <limits>

#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/log_probs.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

constexpr float kLowest = -std::numeric_limits<float>::infinity();

float find_largest(const float* logits, int64_t width) {
  Vector largest = all(kLowest);
  for_lanes(width, [&](auto lanes) HWY_ATTR { largest = hn::Max(largest, lanes.load(logits, kLowest)); });
  return hn::ReduceMax(Tag(), largest);
}

double sum_exponentials(const float* logits, int64_t width, float shift, float scale, float* out) {
  // Sum in blocks: a float sum over a whole vocabulary loses the many small terms beside a likely token.
  constexpr int64_t kBlock = 1024;
  double sum = 0;
  for (int64_t begin = 0; begin < width; begin += kBlock) {
    Vector terms = all(0);
    for_lanes(std::min(kBlock, width - begin), [&](auto lanes) HWY_ATTR {
      const Vector term =
          exponential(hn::Mul(hn::Sub(lanes.load(logits + begin, kLowest), all(shift)), all(scale)));
      if (out != nullptr) lanes.store(term, out + begin);
      terms = hn::Add(terms, term);
    });
    sum += total(terms);
  }
  return sum;
}

void scale_probabilities(float* logits, int64_t width, float log_sum, float scale) {
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    lanes.store(hn::Mul(exponential(hn::Sub(lanes.load(logits), all(log_sum))), all(scale)), logits);
  });
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(find_largest);
HWY_EXPORT(sum_exponentials);
HWY_EXPORT(scale_probabilities);

float largest_of(const float* logits, int64_t width) {
  return HWY_DYNAMIC_DISPATCH(find_largest)(logits, width);
}

double exponentials(const float* logits, int64_t width, float shift, float scale, float* out) {
  return HWY_DYNAMIC_DISPATCH(sum_exponentials)(logits, width, shift, scale, out);
}

float log_sum_exp(const float* logits, int64_t width) {
  const float shift = largest_of(logits, width);
  return static_cast<float>(shift + std::log(exponentials(logits, width, shift, 1, nullptr)));
}

void scaled_softmax(float* logits, int64_t width, float log_sum, float scale) {
  HWY_DYNAMIC_DISPATCH(scale_probabilities)(logits, width, log_sum, scale);
}

}  // namespace prefopt::ops::cpu
#endif
