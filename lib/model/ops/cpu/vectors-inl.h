// Code shared by the CPU kernels. Highway includes it once for each instruction set, hence the odd guard.
#if defined(PREFOPT_OPS_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PREFOPT_OPS_CPU_VECTORS_INL_H
#undef PREFOPT_OPS_CPU_VECTORS_INL_H
#else
#define PREFOPT_OPS_CPU_VECTORS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;

HWY_INLINE Vector all(float value) { return hn::Set(Tag(), value); }
HWY_INLINE float total(Vector values) { return hn::ReduceSum(Tag(), values); }

/// One vector's worth of an array: whole, or the shorter one at its end.
template <bool kWhole>
struct Lanes {
  int64_t at;
  size_t count;

  /// Loads a vector. Lanes past the array's end read as `filler`.
  [[nodiscard]] HWY_INLINE Vector load(const float* array, float filler = 0) const {
    return kWhole ? hn::LoadU(Tag(), array + at) : hn::LoadNOr(all(filler), Tag(), array + at, count);
  }
  HWY_INLINE void store(Vector values, float* array) const {
    if constexpr (kWhole) {
      hn::StoreU(values, Tag(), array + at);
    } else {
      hn::StoreN(values, Tag(), array + at, count);
    }
  }
};

template <class Body>
HWY_INLINE void for_lanes(int64_t size, const Body& body) {
  const auto width = static_cast<int64_t>(hn::Lanes(Tag()));
  int64_t at = 0;
  for (; at + width <= size; at += width) body(Lanes<true>{at, 0});
  if (at < size) body(Lanes<false>{at, static_cast<size_t>(size - at)});
}

/// Computes `exp(x)`, and keeps a NaN. Highway's own gives 0 for a NaN, which would hide a broken step.
HWY_INLINE Vector exponential(Vector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(Tag(), hn::Min(x, all(88))));
}

HWY_INLINE Vector sigmoid(Vector x) { return hn::Div(all(1), hn::Add(all(1), exponential(hn::Neg(x)))); }

HWY_INLINE float dot(const float* left, const float* right, int64_t size) {
  Vector sum = all(0);
  for_lanes(size, [&](auto lanes) HWY_ATTR { sum = hn::MulAdd(lanes.load(left), lanes.load(right), sum); });
  return total(sum);
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
