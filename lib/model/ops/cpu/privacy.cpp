#include <algorithm>
#include <array>
#include <numbers>

#include "base/crypto/chacha.h"
#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/privacy.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

void add_unit(float* sum, float* unit, int64_t size, float factor) {
  for_lanes(size, [&](auto lanes) HWY_ATTR {
    if (factor > 0) lanes.store(hn::MulAdd(lanes.load(unit), all(factor), lanes.load(sum)), sum);
    lanes.store(all(0), unit);
  });
}

void box_muller(float* values, int64_t size, const uint64_t* words, double deviation) {
  const hn::ScalableTag<double> wide;
  const hn::RebindToUnsigned<decltype(wide)> bits;
  const hn::RebindToSigned<decltype(wide)> integers;
  const auto width = static_cast<int64_t>(hn::Lanes(wide));
  std::array<double, kNoiseWords> noise;
  for (int64_t at = 0; at < size; at += 2 * width) {
    hn::Vec<decltype(bits)> first, second;
    hn::LoadInterleaved2(bits, words + at, first, second);
    const auto u = hn::ConvertTo(wide, hn::BitCast(integers, hn::ShiftRight<kUniformShift>(first)));
    const auto v = hn::ConvertTo(wide, hn::BitCast(integers, hn::ShiftRight<kUniformShift>(second)));
    const auto log = hn::Log(wide, hn::Mul(hn::Add(u, hn::Set(wide, 1)), hn::Set(wide, kUniformStep)));
    const auto radius = hn::Mul(hn::Sqrt(hn::Abs(hn::Add(log, log))), hn::Set(wide, deviation));
    const auto angle = hn::Mul(v, hn::Set(wide, 2 * std::numbers::pi * kUniformStep));
    hn::StoreInterleaved2(hn::Mul(radius, hn::Cos(wide, angle)), hn::Mul(radius, hn::Sin(wide, angle)), wide,
                          noise.data() + at);
  }
  const hn::Rebind<float, decltype(wide)> narrow;
  for (int64_t at = 0; at < size; at += width) {
    const auto count = static_cast<size_t>(std::min(width, size - at));
    const auto sum = hn::Add(hn::PromoteTo(wide, hn::LoadN(narrow, values + at, count)),
                             hn::LoadU(wide, noise.data() + at));
    hn::StoreN(hn::DemoteTo(narrow, sum), narrow, values + at, count);
  }
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(add_unit);
HWY_EXPORT(box_muller);

void add_and_zero(float* sum, float* unit, int64_t size, float factor) {
  HWY_DYNAMIC_DISPATCH(add_unit)(sum, unit, size, factor);
}

void add_normals(float* values, int64_t size, const uint64_t* words, double deviation) {
  HWY_DYNAMIC_DISPATCH(box_muller)(values, size, words, deviation);
}

}  // namespace prefopt::ops::cpu
#endif
