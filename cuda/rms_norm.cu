#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

/// Up to this width a block sums the weight's gradient in shared memory, and beyond it in its row of the
/// partials.
constexpr int kSharedWidth = 8192;
/// Four blocks for each multiprocessor of an H100.
constexpr int64_t kMostPartials = 528;

__device__ float inverse_rms(float squares, int64_t width, float epsilon) {
  return rsqrtf(reduce_block(squares, Add()) / static_cast<float>(width) + epsilon);
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    norm_forward(const T* x, const T* branch, const T* weight, int64_t rows, int64_t width, float epsilon,
                 float offset, T* sum, T* normed) {
  const bool packable = width % kPack<T> == 0 && aligned(x, branch, weight, sum, normed);
  for (int64_t first = blockIdx.x * width; first < rows * width; first += gridDim.x * width) {
    float squares = 0;
    for_lanes<T>(this_block(), 0, width, packable, [&](auto lanes) {
      auto values = lanes.load(x + first);
      if (branch != nullptr) {
        auto added = lanes.load(branch + first);
        for (int i = 0; i < lanes.kSize; ++i)
          values[i] = static_cast<float>(static_cast<T>(values[i] + added[i]));
        lanes.store(values, sum + first);
      }
      for (int i = 0; i < lanes.kSize; ++i) squares += values[i] * values[i];
    });
    const float scale = inverse_rms(squares, width, epsilon);
    for_lanes<T>(this_block(), 0, width, packable, [&](auto lanes) {
      auto values = lanes.load((branch != nullptr ? sum : x) + first);
      auto weights = lanes.load(weight);
      for (int i = 0; i < lanes.kSize; ++i) values[i] *= scale * (weights[i] + offset);
      lanes.store(values, normed + first);
    });
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    norm_backward(const T* d_normed, const T* d_residual, const T* sum, const T* weight, int64_t rows,
                  int64_t width, float epsilon, float offset, T* d_sum, float* partials) {
  alignas(kPackBytes) __shared__ float nearby[kSharedWidth];
  float* partial = partials + blockIdx.x * width;
  float* d_weight = width <= kSharedWidth ? nearby : partial;
  const bool packable = width % kPack<T> == 0 && aligned(d_normed, d_residual, sum, weight, d_sum, partials);
  // A column belongs to one thread throughout, so `d_weight` needs no barrier.
  const auto for_columns = [&](const auto& body) { for_lanes<T>(this_block(), 0, width, packable, body); };
  for_columns([&](auto lanes) { lanes.store({}, d_weight); });

  for (int64_t first = blockIdx.x * width; first < rows * width; first += gridDim.x * width) {
    float squares = 0;
    float products = 0;
    for_columns([&](auto lanes) {
      auto values = lanes.load(sum + first);
      auto upstream = lanes.load(d_normed + first);
      auto weights = lanes.load(weight);
      for (int i = 0; i < lanes.kSize; ++i) {
        squares += values[i] * values[i];
        products += upstream[i] * (weights[i] + offset) * values[i];
      }
    });
    const float scale = inverse_rms(squares, width, epsilon);
    const float along = reduce_block(products, Add()) * scale / static_cast<float>(width);
    for_columns([&](auto lanes) {
      auto values = lanes.load(sum + first);
      auto upstream = lanes.load(d_normed + first);
      auto weights = lanes.load(weight);
      auto totals = lanes.load(d_weight);
      auto result = d_residual != nullptr ? lanes.load(d_residual + first) : decltype(values){};
      for (int i = 0; i < lanes.kSize; ++i) {
        const float unit = values[i] * scale;
        result[i] += (upstream[i] * (weights[i] + offset) - unit * along) * scale;
        totals[i] += upstream[i] * unit;
      }
      lanes.store(result, d_sum + first);
      lanes.store(totals, d_weight);
    });
  }
  if (d_weight != partial) for_columns([&](auto lanes) { lanes.store(lanes.load(d_weight), partial); });
}

}  // namespace

void add_rms_norm(Context context, const void* x, const void* branch, const void* weight, int64_t rows,
                  int64_t width, float epsilon, float offset, void* sum, void* normed) {
  launch(context, norm_forward<float>, norm_forward<Bf16>, rows, x, branch, weight, rows, width, epsilon,
         offset, sum, normed);
}

int64_t rms_norm_partials(int64_t rows) { return std::min(divide_up(rows, 2), kMostPartials); }

void add_rms_norm_backward(Context context, const void* d_normed, const void* d_residual, const void* sum,
                           const void* weight, int64_t rows, int64_t width, float epsilon, float offset,
                           void* d_sum, float* d_weight_partials) {
  launch(context, norm_backward<float>, norm_backward<Bf16>, rms_norm_partials(rows), d_normed, d_residual,
         sum, weight, rows, width, epsilon, offset, d_sum, d_weight_partials);
}

}  // namespace prefopt::cuda
