#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/swiglu.cpp"
#include <hwy/foreach_target.h>
#include <array>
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

/// One vector of gates with its vector of ups, or their gradients.
struct GateUp {
  /// The two vectors of a row that hold the gates and ups of `lanes`.
  template <bool kWhole>
  HWY_INLINE static std::array<Lanes<kWhole>, 2> places(Lanes<kWhole> lanes, int64_t width, Gate form) {
    if (!form.is_interleaved) return {lanes, {width + lanes.at, lanes.count}};
    const size_t first = kWhole ? hn::Lanes(Tag()) : std::min(2 * lanes.count, hn::Lanes(Tag()));
    return {{{2 * lanes.at, first},
             {2 * lanes.at + static_cast<int64_t>(first), kWhole ? 0 : 2 * lanes.count - first}}};
  }

  template <class Part>
  HWY_INLINE static GateUp load(Part lanes, const float* row, int64_t width, Gate form) {
    const auto parts = places(lanes, width, form);
    const Vector low = parts[0].load(row), high = parts[1].load(row);
    if (!form.is_interleaved) return {low, high};
    return {hn::ConcatEven(Tag(), high, low), hn::ConcatOdd(Tag(), high, low)};
  }

  template <class Part>
  HWY_INLINE void store(Part lanes, float* row, int64_t width, Gate form) const {
    const auto parts = places(lanes, width, form);
    parts[0].store(form.is_interleaved ? hn::InterleaveWholeLower(Tag(), gate, up) : gate, row);
    parts[1].store(form.is_interleaved ? hn::InterleaveWholeUpper(Tag(), gate, up) : up, row);
  }

  /// Applies the limit and the offset. A NaN stays one.
  [[nodiscard]] HWY_INLINE GateUp clamped(Gate form) const {
    const Vector limit = all(form.limit);
    return {hn::IfThenElse(hn::Gt(gate, limit), limit, gate),
            hn::Add(hn::IfThenElse(hn::Gt(hn::Abs(up), limit), hn::CopySign(limit, up), up),
                    all(form.up_offset))};
  }

  Vector gate;
  Vector up;
};

void gate_forward(const float* gate_up, int64_t width, Gate form, float* out) {
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    const GateUp in = GateUp::load(lanes, gate_up, width, form).clamped(form);
    lanes.store(hn::Mul(hn::Mul(in.gate, gate_sigmoid(in.gate, form)), in.up), out);
  });
}

void gate_backward(const float* d_out, int64_t width, Gate form, float* gate_up) {
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    const GateUp stored = GateUp::load(lanes, gate_up, width, form), in = stored.clamped(form);
    const Vector g = in.gate, s = gate_sigmoid(g, form), limit = all(form.limit);
    const Vector upstream = hn::Mul(lanes.load(d_out), s);
    const Vector slope =
        hn::MulAdd(hn::Mul(g, hn::Sub(all(1), s)), quadratic(g, form.linear, 3 * form.cubic), all(1));
    GateUp{hn::IfThenZeroElse(hn::Gt(stored.gate, limit), hn::Mul(hn::Mul(upstream, in.up), slope)),
           hn::IfThenZeroElse(hn::Gt(hn::Abs(stored.up), limit), hn::Mul(upstream, g))}
        .store(lanes, gate_up, width, form);
  });
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(gate_forward);
HWY_EXPORT(gate_backward);

void swiglu(const float* gate_up, int64_t width, Gate form, float* out) {
  HWY_DYNAMIC_DISPATCH(gate_forward)(gate_up, width, form, out);
}

void swiglu_backward(const float* d_out, int64_t width, Gate form, float* gate_up) {
  HWY_DYNAMIC_DISPATCH(gate_backward)(d_out, width, form, gate_up);
}

}  // namespace prefopt::ops::cpu
#endif
