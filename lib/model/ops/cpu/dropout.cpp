#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/dropout.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

using BitsTag = hn::RebindToUnsigned<Tag>;
using Bits = hn::Vec<BitsTag>;

HWY_INLINE Bits bits(uint32_t value) { return hn::Set(BitsTag(), value); }

HWY_INLINE Bits scramble(Bits x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), bits(DropoutMask::kFirst));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), bits(DropoutMask::kSecond));
  return hn::Xor(x, hn::ShiftRight<15>(x));
}

void drop(const float* x, int64_t width, int64_t dropout_key, DropoutMask mask, float* out) {
  const Bits row = scramble(bits(static_cast<uint32_t>(dropout_key) + mask.offset));
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    const Bits columns = hn::Iota(BitsTag(), static_cast<uint32_t>(lanes.at));
    const Bits draws = scramble(hn::Add(row, hn::Mul(columns, bits(DropoutMask::kStride))));
    const auto dropped = hn::RebindMask(Tag(), hn::Lt(draws, bits(mask.threshold)));
    lanes.store(hn::IfThenZeroElse(dropped, hn::Mul(lanes.load(x), all(mask.scale))), out);
  });
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(drop);

void dropout(const float* x, int64_t width, int64_t dropout_key, DropoutMask mask, float* out) {
  HWY_DYNAMIC_DISPATCH(drop)(x, width, dropout_key, mask, out);
}

}  // namespace prefopt::ops::cpu
#endif
