#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

__device__ float opening(float x, ops::Gate form) {
  return 1 / (1 + expf(-x * (static_cast<float>(form.linear) + static_cast<float>(form.cubic) * x * x)));
}

/// The derivative of the sigmoid's argument.
__device__ float steepness(float x, ops::Gate form) {
  return static_cast<float>(form.linear) + 3 * static_cast<float>(form.cubic) * x * x;
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gate_forward(const T* gate_up, int64_t rows, int64_t width, ops::Gate form, T* out) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const T* gates = gate_up + 2 * row * width;
    T* results = out + row * width;
    for_lanes<T>(this_block(), 0, width, aligned(gates, gates + width, results), [&](auto lanes) {
      auto gate = lanes.load(gates);
      auto up = lanes.load(gates + width);
      for (int i = 0; i < lanes.kSize; ++i) up[i] *= gate[i] * opening(gate[i], form);
      lanes.store(up, results);
    });
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gate_backward(const T* d_out, int64_t rows, int64_t width, ops::Gate form, T* gate_up) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    T* gates = gate_up + 2 * row * width;
    const T* d_results = d_out + row * width;
    for_lanes<T>(this_block(), 0, width, aligned(gates, gates + width, d_results), [&](auto lanes) {
      auto gate = lanes.load(gates);
      auto up = lanes.load(gates + width);
      auto upstream = lanes.load(d_results);
      for (int i = 0; i < lanes.kSize; ++i) {
        const float open = opening(gate[i], form);
        const float d_gate =
            upstream[i] * open * up[i] * (1 + gate[i] * (1 - open) * steepness(gate[i], form));
        up[i] = upstream[i] * open * gate[i];
        gate[i] = d_gate;
      }
      lanes.store(gate, gates);
      lanes.store(up, gates + width);
    });
  }
}

}  // namespace

void swiglu(Context context, const void* gate_up, int64_t rows, int64_t width, ops::Gate form, void* out) {
  launch(context, gate_forward<float>, gate_forward<Bf16>, rows, gate_up, rows, width, form, out);
}

void swiglu_backward(Context context, const void* d_out, int64_t rows, int64_t width, ops::Gate form,
                     void* gate_up) {
  launch(context, gate_backward<float>, gate_backward<Bf16>, rows, d_out, rows, width, form, gate_up);
}

}  // namespace prefopt::cuda
