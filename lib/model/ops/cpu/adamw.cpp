#include <algorithm>
#include <array>
#include <limits>

#include "model/ops/cpu/kernels.h"
#include "model/ops/update/dynamic_map.h"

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

/// Updates the weights from the moments `m` and `v`, which it advances by one step, and zeroes the gradient.
template <class Place>
HWY_INLINE void update_lanes(Place lanes, const AdamWRates& rates, float* weight, float* gradient, Vector& m,
                             Vector& v) {
  const Vector g = hn::Mul(lanes.load(gradient), all(rates.gradient_scale));
  m = hn::MulAdd(hn::Sub(g, m), all(rates.first_rate), m);
  v = hn::MulAdd(hn::Mul(g, all(rates.second_rate)), g, hn::Mul(v, all(rates.beta2)));
  const Vector direction = hn::Div(m, hn::MulAdd(hn::Sqrt(v), all(rates.correction), all(rates.epsilon)));
  lanes.store(
      hn::NegMulAdd(direction, all(rates.step_size), hn::Mul(lanes.load(weight), all(rates.weight_scale))),
      weight);
  lanes.store(all(0), gradient);
}

void update(float* weight, float* gradient, float* first, float* second, int64_t size,
            const AdamWStep& step) {
  const AdamWRates rates(step);
  for_lanes(size, [&](auto lanes) HWY_ATTR {
    Vector m = lanes.load(first), v = lanes.load(second);
    update_lanes(lanes, rates, weight, gradient, m, v);
    lanes.store(m, first);
    lanes.store(v, second);
  });
}

using CodesTag = hn::Rebind<uint8_t, Tag>;
using IntegersTag = hn::RebindToSigned<Tag>;

HWY_INLINE Vector load_codes(const uint8_t* codes) {
  return hn::ConvertTo(Tag(), hn::PromoteTo(IntegersTag(), hn::LoadU(CodesTag(), codes)));
}

HWY_INLINE void store_codes(Vector values, uint8_t* codes) {
  hn::StoreU(hn::DemoteTo(CodesTag(), hn::ConvertInRangeTo(IntegersTag(), values)), CodesTag(), codes);
}

HWY_INLINE Vector magnitude_of(const DynamicMap& map, Vector level) {
  // A decade's count of cells is its first level, which is the level's leading bit.
  const Vector cells = hn::And(level, all(std::numeric_limits<float>::infinity()));
  Vector width = hn::IfThenElseZero(hn::Ge(level, all(map.first)), all(map.width[0]));
  HWY_UNROLL(8)
  for (int decade = 1; decade < DynamicMap::kDecades; ++decade)
    width = hn::IfThenElse(hn::Ge(level, all(map.first * static_cast<float>(1 << decade))),
                           all(map.width[decade]), width);
  const Vector middle =
      hn::Mul(hn::NegMulAdd(cells, all(DynamicMap::kShift), hn::Add(level, all(0.5))), width);
  return hn::IfThenElse(hn::Ge(level, all(map.first * (1 << DynamicMap::kDecades))), all(1), middle);
}

/// The nearest level to a magnitude, but never the level of 0.
HWY_INLINE Vector level_of(const DynamicMap& map, Vector magnitude) {
  Vector cells = all(map.first), per_width = all(map.per_width[0]);
  HWY_UNROLL(8)
  for (int decade = 1; decade < DynamicMap::kDecades; ++decade) {
    const auto reaches = hn::Gt(magnitude, all(map.above[decade]));
    cells = hn::MaskedAddOr(cells, reaches, cells, cells);
    per_width = hn::IfThenElse(reaches, all(map.per_width[decade]), per_width);
  }
  const Vector cell = hn::Floor(hn::MulAdd(magnitude, per_width, hn::Mul(cells, all(DynamicMap::kShift))));
  const Vector level = hn::Clamp(cell, cells, hn::MulSub(cells, all(2), all(1)));
  return hn::MaskedAddOr(level, hn::Gt(magnitude, all(map.above[DynamicMap::kDecades])), level, all(1));
}

void update_codes(float* weight, float* gradient, MomentCodes first, MomentCodes second, int64_t size,
                  const AdamWStep& step) {
  const AdamWRates rates(step);
  const auto width = static_cast<int64_t>(hn::Lanes(Tag()));
  const auto inverse = [](float absmax)
                           HWY_ATTR { return all(1 / std::max(absmax, std::numeric_limits<float>::min())); };
  std::array<float, kMomentBlock> firsts{}, seconds{};
  for (int64_t block = 0; block < size / kMomentBlock; ++block) {
    const int64_t begin = block * kMomentBlock;
    const Vector first_scale = all(first.absmax[block]), second_scale = all(second.absmax[block]);
    Vector first_most = all(0), second_most = all(0);
    for (Lanes<true> lanes{0, 0}; lanes.at < kMomentBlock; lanes.at += width) {
      const Vector signed_level = hn::Sub(load_codes(first.codes + begin + lanes.at), all(kSignedZero));
      const Vector level = hn::Add(load_codes(second.codes + begin + lanes.at), all(1));
      Vector m =
          hn::Mul(hn::CopySign(magnitude_of(kSignedMap, hn::Abs(signed_level)), signed_level), first_scale);
      Vector v = hn::Mul(magnitude_of(kUnsignedMap, level), second_scale);
      update_lanes(lanes, rates, weight + begin, gradient + begin, m, v);
      lanes.store(m, firsts.data());
      lanes.store(v, seconds.data());
      first_most = hn::Max(first_most, hn::Abs(m));
      second_most = hn::Max(second_most, v);
    }
    const Vector per_first = inverse(first.absmax[block] = hn::ReduceMax(Tag(), first_most));
    const Vector per_second = inverse(second.absmax[block] = hn::ReduceMax(Tag(), second_most));
    for (Lanes<true> lanes{0, 0}; lanes.at < kMomentBlock; lanes.at += width) {
      const Vector m = hn::Mul(lanes.load(firsts.data()), per_first), v = lanes.load(seconds.data());
      const Vector level =
          hn::IfThenElseZero(hn::Gt(hn::Abs(m), all(kSignedMap.above[0])), level_of(kSignedMap, hn::Abs(m)));
      // The store saturates, which turns -1 into the lowest code.
      store_codes(hn::Add(hn::CopySign(level, m), all(kSignedZero)), first.codes + begin + lanes.at);
      store_codes(hn::IfThenElseZero(hn::Gt(v, all(0)),
                                     hn::Sub(level_of(kUnsignedMap, hn::Mul(v, per_second)), all(1))),
                  second.codes + begin + lanes.at);
    }
  }
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(add_squares);
HWY_EXPORT(update);
HWY_EXPORT(update_codes);

double sum_of_squares(const float* values, int64_t size) {
  return HWY_DYNAMIC_DISPATCH(add_squares)(values, size);
}

void adamw(float* weight, float* gradient, float* first, float* second, int64_t size, const AdamWStep& step) {
  HWY_DYNAMIC_DISPATCH(update)(weight, gradient, first, second, size, step);
}

void adamw_8bit(float* weight, float* gradient, MomentCodes first, MomentCodes second, int64_t size,
                const AdamWStep& step) {
  HWY_DYNAMIC_DISPATCH(update_codes)(weight, gradient, first, second, size, step);
}

}  // namespace prefopt::ops::cpu
#endif
