#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

using ops::DropoutMask;

__device__ uint32_t scramble(uint32_t x) {
  x = (x ^ (x >> 16)) * DropoutMask::kFirst;
  x = (x ^ (x >> 15)) * DropoutMask::kSecond;
  return x ^ (x >> 15);
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    drop(const T* x, const int64_t* dropout_keys, int64_t rows, int64_t width, DropoutMask mask, T* out) {
  const bool packable = width % kPack<T> == 0 && aligned(x, out);
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const uint32_t start = scramble(static_cast<uint32_t>(dropout_keys[row]) + mask.offset);
    for_lanes<T>(this_block(), 0, width, packable, [&](auto lanes) {
      auto values = lanes.load(x + row * width);
      for (int i = 0; i < lanes.kSize; ++i) {
        const uint32_t draw = scramble(start + static_cast<uint32_t>(lanes.at + i) * DropoutMask::kStride);
        values[i] = draw < mask.threshold ? 0 : values[i] * mask.scale;
      }
      lanes.store(values, out + row * width);
    });
  }
}

}  // namespace

void dropout(Context context, const void* x, const int64_t* dropout_keys, int64_t rows, int64_t width,
             ops::DropoutMask mask, void* out) {
  launch(context, drop<float>, drop<Bf16>, rows, x, dropout_keys, rows, width, mask, out);
}

}  // namespace prefopt::cuda
