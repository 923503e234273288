#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    rotate(T* qkv, int64_t rows, int64_t width, int64_t heads, int64_t head_width, int64_t half,
           const float* cos, const float* sin, float direction) {
  const bool packable =
      half % kPack<T> == 0 && head_width % kPack<T> == 0 && width % kPack<T> == 0 && aligned(qkv, cos, sin);
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    // The low halves of all heads form one span, since one head alone would leave most of a block idle.
    for_lanes<T>(this_block(), 0, heads * half, packable, [&](auto span) {
      // 64-bit division is slow.
      const uint32_t head = static_cast<uint32_t>(span.at) / static_cast<uint32_t>(half);
      const decltype(span) lanes{span.at - head * half};
      T* low = qkv + row * width + head_width * head;
      auto a = lanes.load(low);
      auto b = lanes.load(low + half);
      auto c = lanes.load(cos + row * half);
      auto s = lanes.load(sin + row * half);
      for (int i = 0; i < lanes.kSize; ++i) {
        const float turned = a[i] * c[i] - b[i] * s[i] * direction;
        b[i] = b[i] * c[i] + a[i] * s[i] * direction;
        a[i] = turned;
      }
      lanes.store(a, low);
      lanes.store(b, low + half);
    });
  }
}

}  // namespace

void rope(Context context, void* qkv, int64_t rows, int64_t width, int64_t heads, int64_t head_width,
          int64_t half, const float* cos, const float* sin, float direction) {
  launch(context, rotate<float>, rotate<Bf16>, rows, qkv, rows, width, heads, head_width, half, cos, sin,
         direction);
}

}  // namespace prefopt::cuda
