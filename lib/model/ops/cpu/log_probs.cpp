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

float reduce_logits(const float* logits, int64_t width) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  Vector largest = all(kLowest);
  for_lanes(width, [&](auto lanes) HWY_ATTR { largest = hn::Max(largest, lanes.load(logits, kLowest)); });
  const float shift = hn::ReduceMax(Tag(), largest);
  // Sum in blocks: a float sum over a whole vocabulary loses the many small terms beside a likely token.
  constexpr int64_t kBlock = 1024;
  double sum = 0;
  for (int64_t begin = 0; begin < width; begin += kBlock) {
    Vector terms = all(0);
    for_lanes(std::min(kBlock, width - begin), [&](auto lanes) HWY_ATTR {
      terms = hn::Add(terms, exponential(hn::Sub(lanes.load(logits + begin, kLowest), all(shift))));
    });
    sum += total(terms);
  }
  return static_cast<float>(shift + std::log(sum));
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

HWY_EXPORT(reduce_logits);
HWY_EXPORT(scale_probabilities);

float log_sum_exp(const float* logits, int64_t width) {
  return HWY_DYNAMIC_DISPATCH(reduce_logits)(logits, width);
}

void scaled_softmax(float* logits, int64_t width, float log_sum, float scale) {
  HWY_DYNAMIC_DISPATCH(scale_probabilities)(logits, width, log_sum, scale);
}

}  // namespace prefopt::ops::cpu
#endif
