#include <cfloat>

#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

/// Calls `body` on a whole row of logits. A row that is not 16-byte aligned starts with a few scalars.
template <class T, class Body>
__device__ void for_logits(const T* row, int64_t width, const Body& body) {
  int64_t lead = 0;
  while (lead < width && !aligned(row + lead)) ++lead;
  if (threadIdx.x < lead) body(Lanes<1>{threadIdx.x});
  for_lanes<T>(this_block(), lead, width, true, body);
}

/// Computes log-probs by an online softmax: each thread keeps a running maximum and sum of exponentials.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    score(const T* logits, const int64_t* targets, int64_t rows, int64_t width, int64_t stride, float cap,
          float* of_targets, float* log_sums) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const T* scores = logits + row * stride;
    float largest = -FLT_MAX;  // Not minus infinity, whose difference from itself is a NaN.
    float sum = 0;
    for_logits(scores, width, [&](auto lanes) {
      auto values = lanes.load(scores);
      for (int i = 0; i < lanes.kSize && cap > 0; ++i) values[i] = cap * tanh_over_cap(values[i], cap);
      const float before = largest;
      for (int i = 0; i < lanes.kSize; ++i) largest = fmaxf(largest, values[i]);
      sum *= expf(before - largest);
      for (int i = 0; i < lanes.kSize; ++i) sum += expf(values[i] - largest);
    });
    const float shift = reduce_block(largest, [](float a, float b) { return fmaxf(a, b); });
    const float log_sum = shift + logf(reduce_block(sum * expf(largest - shift), Add()));
    if (threadIdx.x != 0) continue;
    log_sums[row] = log_sum;
    const auto logit = static_cast<float>(scores[targets[row]]);
    of_targets[row] = (cap > 0 ? cap * tanh_over_cap(logit, cap) : logit) - log_sum;
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    differentiate(const float* d_log_probs, const int64_t* targets, const float* log_sums, int64_t rows,
                  int64_t width, int64_t stride, float cap, T* logits) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    T* scores = logits + row * stride;
    const float upstream = d_log_probs[row];
    const float log_sum = log_sums[row];
    const int64_t target = targets[row];
    for_logits(scores, width, [&](auto lanes) {
      auto values = lanes.load(scores);
      for (int i = 0; i < lanes.kSize; ++i) {
        float factor = upstream;
        if (cap > 0) {
          const float unit = tanh_over_cap(values[i], cap);
          factor *= 1 - unit * unit;
          values[i] = cap * unit;
        }
        values[i] = factor * ((lanes.at + i == target ? 1.0F : 0.0F) - expf(values[i] - log_sum));
      }
      lanes.store(values, scores);
    });
  }
}

}  // namespace

void log_probs(Context context, const void* logits, const int64_t* targets, int64_t rows, int64_t width,
               int64_t stride, float cap, float* of_targets, float* log_sums) {
  launch(context, score<float>, score<Bf16>, rows, logits, targets, rows, width, stride, cap, of_targets,
         log_sums);
}

void log_probs_backward(Context context, const float* d_log_probs, const int64_t* targets,
                        const float* log_sums, int64_t rows, int64_t width, int64_t stride, float cap,
                        void* logits) {
  launch(context, differentiate<float>, differentiate<Bf16>, rows, d_log_probs, targets, log_sums, rows,
         width, stride, cap, logits);
}

}  // namespace prefopt::cuda
