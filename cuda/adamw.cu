#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

constexpr int64_t kMostPartials = 4096;

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    add_squares(const float* values, int64_t size, double* partials) {
  double sum = 0;
  for_lanes<float>(this_grid(), 0, size, aligned(values), [&](auto lanes) {
    auto pack = lanes.load(values);
    float squares = 0;
    for (int i = 0; i < lanes.kSize; ++i) squares += pack[i] * pack[i];
    sum += squares;
  });
  sum = reduce_block(sum, Add());
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

/// The numbers of an ops::AdamWStep, rounded to float32 once on the host.
struct Rates {
  float gradient_scale;
  float weight_scale;
  float first_rate;
  float second_rate;
  float beta2;
  float step_size;
  float correction;
  float epsilon;
};

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    update(float* weight, float* gradient, float* first, float* second, T* copy, int64_t size, Rates rates) {
  for_lanes<T>(this_grid(), 0, size, aligned(weight, gradient, first, second, copy), [&](auto lanes) {
    auto w = lanes.load(weight);
    auto g = lanes.load(gradient);
    auto m = lanes.load(first);
    auto v = lanes.load(second);
    for (int i = 0; i < lanes.kSize; ++i) {
      const float clipped = g[i] * rates.gradient_scale;
      m[i] += (clipped - m[i]) * rates.first_rate;
      v[i] = v[i] * rates.beta2 + clipped * rates.second_rate * clipped;
      w[i] = w[i] * rates.weight_scale -
             rates.step_size * m[i] / (sqrtf(v[i]) * rates.correction + rates.epsilon);
    }
    lanes.store(w, weight);
    lanes.store({}, gradient);
    lanes.store(m, first);
    lanes.store(v, second);
    if (copy != nullptr) lanes.store(w, copy);
  });
}

}  // namespace

int64_t square_partials(int64_t size) { return std::min(divide_up(size, kBlockElements), kMostPartials); }

void sum_of_squares(void* stream, const float* values, int64_t size, double* partials) {
  launch(add_squares, square_partials(size), stream, values, size, partials);
}

void adamw(Context context, float* weight, float* gradient, float* first, float* second, void* copy,
           int64_t size, const ops::AdamWStep& step) {
  const auto rounded = [](double value) { return static_cast<float>(value); };
  const Rates rates{rounded(step.gradient_scale),      rounded(step.weight_scale), rounded(1 - step.beta1),
                    rounded(1 - step.beta2),           rounded(step.beta2),        rounded(step.step_size),
                    rounded(1 / step.root_correction), rounded(step.epsilon)};
  launch(context, update<float>, update<Bf16>, divide_up(size, kBlockElements), weight, gradient, first,
         second, copy, size, rates);
}

}  // namespace prefopt::cuda
