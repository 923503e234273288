#include <cfloat>
#include <climits>

#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

__device__ float capped(float logit, float cap) { return cap > 0 ? cap * tanh_over_cap(logit, cap) : logit; }

/// An online softmax over a row, with the first id of its largest logit.
struct Softmax {
  float largest = -FLT_MAX;  // Not minus infinity, whose difference from itself is a NaN.
  float sum = 0;             ///< of the exponentials; its logarithm after finish()
  int best = INT_MAX;

  template <int kCount>
  __device__ void add(Floats<kCount> logits, float cap, int64_t first_id) {
    const float before = largest;
    for (int i = 0; i < kCount; ++i) {
      logits[i] = capped(logits[i], cap);
      if (logits[i] > largest) best = static_cast<int>(first_id) + i;
      largest = fmaxf(largest, logits[i]);
    }
    sum *= expf(before - largest);
    for (int i = 0; i < kCount; ++i) sum += expf(logits[i] - largest);
  }

  /// Joins the parts of all the block's threads.
  __device__ void finish() {
    const float own = largest;
    largest = reduce_block(own, [](float a, float b) { return fmaxf(a, b); });
    sum = logf(reduce_block(sum * expf(own - largest), Add()));
    best = reduce_block(own == largest ? best : INT_MAX, [](int a, int b) { return a < b ? a : b; });
  }

  [[nodiscard]] __device__ float log_prob(float logit) const { return logit - largest - sum; }
};

/// The logarithm of the mixture (1 - beta) p + beta q.
__device__ float log_mixture(float log_p, float log_q, float beta) {
  if (beta == 0 || beta == 1) return beta == 0 ? log_p : log_q;
  const float larger = fmaxf(log_p, log_q), ratio = expf(-fabsf(log_p - log_q));
  return larger + logf(log_p > log_q ? 1 - beta + beta * ratio : beta + (1 - beta) * ratio);
}

/// A block takes a row, and reads it three times: for the softmaxes, the divergence and the gradient.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    compare(T* logits, const T* teacher_logits, int64_t rows, int64_t width, int64_t stride,
            ops::DivergenceSettings settings, const float* d_divergences, float* figures) {
  const float beta = settings.beta, share = beta == 1 ? 1 : 1 - beta;
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    T* const own = logits + row * stride;
    const T* const target = teacher_logits + row * stride;
    const auto for_row = [&](const auto& body) {
      for_lanes<T>(this_block(), 0, width, aligned(own, target),
                   [&](auto lanes) { body(lanes, lanes.load(own), lanes.load(target)); });
    };
    Softmax student, teacher;
    for_row([&](auto lanes, auto scores, auto targets) {
      student.add(scores, settings.cap, lanes.at);
      teacher.add(targets, settings.teacher_cap, lanes.at);
    });
    student.finish();
    teacher.finish();

    float of_student = 0, of_teacher = 0, forward_kl = 0;
    for_row([&](auto lanes, auto scores, auto targets) {
      for (int i = 0; i < lanes.kSize; ++i) {
        const float log_p = student.log_prob(capped(scores[i], settings.cap));
        const float log_q = teacher.log_prob(capped(targets[i], settings.teacher_cap));
        const float log_m = log_mixture(log_p, log_q, beta), q = expf(log_q);
        of_student += expf(log_p) * (log_p - log_m);
        of_teacher += q * (log_q - log_m);
        forward_kl += q * (log_q - log_p);
      }
    });
    of_student = reduce_block(of_student, Add());
    of_teacher = reduce_block(of_teacher, Add());
    forward_kl = reduce_block(forward_kl, Add());
    if (threadIdx.x == 0) {
      float* const results = figures + row * ops::DivergenceSettings::kFigures;
      results[0] = share * of_student + (beta == 0 ? 1 : beta) * of_teacher;
      results[1] = forward_kl;
      results[2] = student.best == teacher.best ? 1 : 0;
    }
    if (d_divergences == nullptr) continue;

    const float upstream = share * d_divergences[row];
    for_row([&](auto lanes, auto scores, auto targets) {
      for (int i = 0; i < lanes.kSize; ++i) {
        const float score = capped(scores[i], settings.cap),
                    unit = settings.cap > 0 ? score / settings.cap : 0;
        const float log_p = student.log_prob(score),
                    log_q = teacher.log_prob(capped(targets[i], settings.teacher_cap));
        const float p = expf(log_p);
        scores[i] =
            upstream * (1 - unit * unit) *
            (beta == 0 ? p - expf(log_q) : p * (log_p - log_mixture(log_p, log_q, beta) - of_student));
      }
      lanes.store(scores, own);
    });
  }
}

}  // namespace

void divergence(Context context, void* logits, const void* teacher_logits, int64_t rows, int64_t width,
                int64_t stride, const ops::DivergenceSettings& settings, const float* d_divergences,
                float* figures) {
  launch(context, compare<float>, compare<Bf16>, rows, logits, teacher_logits, rows, width, stride, settings,
         d_divergences, figures);
}

}  // namespace prefopt::cuda
