#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    sum_rows(const T* rows, const int64_t* rows_of_tokens, int64_t tokens, int64_t each, int64_t width,
             T* out) {
  const bool packable = width % kPack<T> == 0 && aligned(rows, out);
  for (int64_t token = blockIdx.x; token < tokens; token += gridDim.x) {
    for_lanes<T>(this_block(), 0, width, packable, [&](auto lanes) {
      Floats<decltype(lanes)::kSize> sums{};
      for (int64_t choice = 0; choice < each; ++choice) {
        auto values = lanes.load(rows + rows_of_tokens[token * each + choice] * width);
        for (int i = 0; i < lanes.kSize; ++i) sums[i] += values[i];
      }
      lanes.store(sums, out + token * width);
    });
  }
}

}  // namespace

void collect_rows(Context context, const void* rows, const int64_t* rows_of_tokens, int64_t tokens,
                  int64_t each, int64_t width, void* out) {
  launch(context, sum_rows<float>, sum_rows<Bf16>, tokens, rows, rows_of_tokens, tokens, each, width, out);
}

}  // namespace prefopt::cuda
