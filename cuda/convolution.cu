#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

/// Covers the channels with a block's threads. `wide` is strided like `x`, and `dense` is contiguous.
template <class T, class Dense, class Body>
__device__ void for_channels(const Convolution& shape, const T* wide, const Dense* dense, const Body& body) {
  const bool packable =
      aligned(wide, dense, shape.weights) && shape.stride % kPack<T> == 0 && shape.channels % kPack<T> == 0;
  for_lanes<T>(this_block(), 0, shape.channels, packable, body);
}

template <int kCount, class Left, class Right>
__device__ void add_products(Lanes<kCount> lanes, const Left* left, const Right* right,
                             Floats<kCount>& sums) {
  auto lefts = lanes.load(left), rights = lanes.load(right);
  for (int i = 0; i < kCount; ++i) sums[i] += lefts[i] * rights[i];
}

template <int kCount, class T>
__device__ Floats<kCount> sum_taps(const Convolution& shape, Lanes<kCount> lanes, const T* x, int64_t token) {
  Floats<kCount> sums{};
  for (int64_t tap = 0; tap < shape.taps && token < shape.tokens; ++tap, token = shape.previous[token])
    add_products(lanes, x + token * shape.stride, shape.weights + tap * shape.channels, sums);
  return sums;
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) convolve(Convolution shape, const T* x, T* out) {
  for (int64_t token = blockIdx.x; token < shape.tokens; token += gridDim.x) {
    for_channels(shape, x, out, [&](auto lanes) {
      auto sums = sum_taps(shape, lanes, x, token);
      for (int i = 0; i < lanes.kSize; ++i) sums[i] *= shape.has_silu ? sigmoid(sums[i]) : 1;
      lanes.store(sums, out + token * shape.channels);
    });
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    differentiate_sums(Convolution shape, const T* d_out, const T* x, float* d_sums) {
  for (int64_t token = blockIdx.x; token < shape.tokens; token += gridDim.x) {
    for_channels(shape, x, d_out, [&](auto lanes) {
      auto sums = sum_taps(shape, lanes, x, token), gradient = lanes.load(d_out + token * shape.channels);
      for (int i = 0; i < lanes.kSize; ++i) {
        const float open = sigmoid(sums[i]);
        gradient[i] *= shape.has_silu ? open * (1 + sums[i] * (1 - open)) : 1;
      }
      lanes.store(gradient, d_sums + token * shape.channels);
    });
  }
}

/// A block sums the gradient of one tap's weights over kConvolutionRows tokens.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    sum_weight_gradients(Convolution shape, int64_t tasks, const float* d_sums, const T* x, float* partials) {
  for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
    const int64_t first = task / shape.taps * kConvolutionRows, tap = task % shape.taps;
    for_channels(shape, x, partials, [&](auto lanes) {
      Floats<decltype(lanes)::kSize> sums{};
      for (int64_t token = first; token < first + kConvolutionRows && token < shape.tokens; ++token) {
        int64_t read = token;
        for (int64_t back = 0; back < tap && read < shape.tokens; ++back) read = shape.previous[read];
        if (read < shape.tokens)
          add_products(lanes, x + read * shape.stride, d_sums + token * shape.channels, sums);
      }
      lanes.store(sums, partials + task * shape.channels);
    });
  }
}

/// Adds the terms of a token and its descendants. One `n` levels down reads the token by the tap `kTap + n`.
template <int kTap, int kCount>
__device__ void add_readers(const Convolution& shape, Lanes<kCount> lanes, const float* d_sums, int64_t token,
                            Floats<kCount>& sums) {
  add_products(lanes, d_sums + token * shape.channels, shape.weights + kTap * shape.channels, sums);
  if constexpr (kTap + 1 < kMostTaps) {
    if (kTap + 1 == shape.taps) return;
    PREFOPT_ROLLED
    for (int64_t child = shape.first_children[token]; child < shape.first_children[token + 1]; ++child)
      add_readers<kTap + 1>(shape, lanes, d_sums, shape.children[child], sums);
  }
}

/// Each token gathers its gradient, in a fixed order. Scattering it would take atomics.
template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gather_gradients(Convolution shape, const float* d_sums, T* d_x) {
  for (int64_t token = blockIdx.x; token < shape.tokens; token += gridDim.x) {
    for_channels(shape, d_x, d_sums, [&](auto lanes) {
      Floats<decltype(lanes)::kSize> sums{};
      add_readers<0>(shape, lanes, d_sums, token, sums);
      lanes.store(sums, d_x + token * shape.stride);
    });
  }
}

}  // namespace

void convolution(Context context, Convolution shape, const void* x, void* out) {
  launch(context, convolve<float>, convolve<Bf16>, shape.tokens, shape, x, out);
}

void convolution_backward(Context context, Convolution shape, const void* d_out, const void* x, float* d_sums,
                          void* d_x, float* d_weight_partials) {
  if (!aligned(d_sums)) throw std::logic_error("a convolution's scratch must be aligned");
  const int64_t tasks =
      d_weight_partials != nullptr ? divide_up(shape.tokens, kConvolutionRows) * shape.taps : 0;
  launch(context, differentiate_sums<float>, differentiate_sums<Bf16>, shape.tokens, shape, d_out, x, d_sums);
  launch(context, sum_weight_gradients<float>, sum_weight_gradients<Bf16>, tasks, shape, tasks, d_sums, x,
         d_weight_partials);
  launch(context, gather_gradients<float>, gather_gradients<Bf16>, shape.tokens, shape, d_sums, d_x);
}

}  // namespace prefopt::cuda
