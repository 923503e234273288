#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/bf16.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

using WordsTag = hn::RebindToUnsigned<Tag>;
using HalvesTag = hn::Rebind<uint16_t, Tag>;

template <bool kWhole>
HWY_INLINE Vector load_bf16(Lanes<kWhole> lanes, const Bf16Bits* array) {
  const auto halves = kWhole ? hn::LoadU(HalvesTag(), array + lanes.at)
                             : hn::LoadN(HalvesTag(), array + lanes.at, lanes.count);
  return hn::BitCast(Tag(), hn::ShiftLeft<16>(hn::PromoteTo(WordsTag(), halves)));
}

template <bool kWhole>
HWY_INLINE void store_bf16(Lanes<kWhole> lanes, Vector values, Bf16Bits* array) {
  const auto halves = hn::BitCast(HalvesTag(), hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Tag>(), values));
  if constexpr (kWhole) {
    hn::StoreU(halves, HalvesTag(), array + lanes.at);
  } else {
    hn::StoreN(halves, HalvesTag(), array + lanes.at, lanes.count);
  }
}

void widen_values(const Bf16Bits* values, int64_t size, float* out) {
  for_lanes(size, [&](auto lanes) HWY_ATTR { lanes.store(load_bf16(lanes, values), out); });
}

void round_values(const float* values, int64_t size, bool accumulate, Bf16Bits* out) {
  for_lanes(size, [&](auto lanes) HWY_ATTR {
    const Vector own = lanes.load(values);
    store_bf16(lanes, accumulate ? hn::Add(own, load_bf16(lanes, out)) : own, out);
  });
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(widen_values);
HWY_EXPORT(round_values);

void widen_bf16(const Bf16Bits* values, int64_t size, float* out) {
  HWY_DYNAMIC_DISPATCH(widen_values)(values, size, out);
}

void round_to_bf16(const float* values, int64_t size, bool accumulate, Bf16Bits* out) {
  HWY_DYNAMIC_DISPATCH(round_values)(values, size, accumulate, out);
}

}  // namespace prefopt::ops::cpu
#endif
