#include <algorithm>
#include <cmath>
#include <limits>

#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/divergence.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

/// A row of logits under its cap, with the first id of the largest.
struct Softmax {
  Softmax(float* logits, int64_t width, float cap) {
    if (cap > 0) {
      for_lanes(width, [&](auto lanes) HWY_ATTR {
        lanes.store(hn::MulSub(sigmoid(hn::Mul(lanes.load(logits), all(2 / cap))), all(2 * cap), all(cap)),
                    logits);
      });
    }
    largest = largest_of(logits, width);
    best = std::find(logits, logits + width, largest) - logits;
    log_sum = static_cast<float>(std::log(exponentials(logits, width, largest, 1, nullptr)));
  }

  /// The largest logit is taken off first, so that a likely token's log-prob keeps its digits.
  [[nodiscard]] HWY_INLINE Vector log_probs(Vector logits) const {
    return hn::Sub(hn::Sub(logits, all(largest)), all(log_sum));
  }

  float largest;
  float log_sum;
  int64_t best;
};

void compare_rows(float* logits, float* teacher_logits, int64_t width, const DivergenceSettings& settings,
                  const float* upstream, float* figures) {
  constexpr int64_t kBlock = 1024;   // short enough for a float sum
  constexpr float kAbsent = -1e30F;  // the logit of a lane past the row's end
  const float beta = settings.beta;
  const Softmax student(logits, width, settings.cap), teacher(teacher_logits, width, settings.teacher_cap);
  const Vector student_share = all(std::log1p(-beta)), teacher_share = all(std::log(beta));
  double of_student = 0, of_teacher = 0, forward_kl = 0;
  // The teacher's row is left with what the gradient needs: p - q for the forward KL, and otherwise log(p /
  // m).
  for (int64_t begin = 0; begin < width; begin += kBlock) {
    Vector student_terms = all(0), teacher_terms = all(0), forward_terms = all(0);
    for_lanes(std::min(kBlock, width - begin), [&](auto lanes) HWY_ATTR {
      const Vector log_p = student.log_probs(lanes.load(logits + begin, kAbsent));
      const Vector log_q = teacher.log_probs(lanes.load(teacher_logits + begin, kAbsent));
      const Vector p = exponential(log_p), q = exponential(log_q);
      Vector log_m = beta == 0 ? log_p : log_q;
      if (beta > 0 && beta < 1) {
        const Vector one = hn::Add(log_p, student_share), other = hn::Add(log_q, teacher_share);
        log_m = hn::Add(hn::Max(one, other), hn::Log1p(Tag(), exponential(hn::Neg(hn::AbsDiff(one, other)))));
      }
      student_terms = hn::MulAdd(p, hn::Sub(log_p, log_m), student_terms);
      teacher_terms = hn::MulAdd(q, hn::Sub(log_q, log_m), teacher_terms);
      forward_terms = hn::MulAdd(q, hn::Sub(log_q, log_p), forward_terms);
      lanes.store(beta == 0 ? hn::Sub(p, q) : hn::Sub(log_p, log_m), teacher_logits + begin);
    });
    of_student += total(student_terms);
    of_teacher += total(teacher_terms);
    forward_kl += total(forward_terms);
  }
  const float share = beta == 1 ? 1 : 1 - beta;
  figures[0] = static_cast<float>(share * of_student + (beta == 0 ? 1 : beta) * of_teacher);
  figures[1] = static_cast<float>(forward_kl);
  figures[2] = student.best == teacher.best ? 1 : 0;
  if (upstream == nullptr) return;

  const Vector per_cap = all(settings.cap > 0 ? 1 / settings.cap : 0),
               mean = all(static_cast<float>(of_student));
  for_lanes(width, [&](auto lanes) HWY_ATTR {
    const Vector score = lanes.load(logits), unit = hn::Mul(score, per_cap),
                 left = lanes.load(teacher_logits);
    const Vector gradient =
        beta == 0 ? left : hn::Mul(exponential(student.log_probs(score)), hn::Sub(left, mean));
    lanes.store(hn::Mul(hn::Mul(gradient, hn::NegMulAdd(unit, unit, all(1))), all(share * *upstream)),
                logits);
  });
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(compare_rows);

void divergence(float* logits, float* teacher_logits, int64_t width, const DivergenceSettings& settings,
                const float* upstream, float* figures) {
  HWY_DYNAMIC_DISPATCH(compare_rows)(logits, teacher_logits, width, settings, upstream, figures);
}

}  // namespace prefopt::ops::cpu
#endif
