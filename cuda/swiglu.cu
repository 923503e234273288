#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gate_forward(const T* gate_up, int64_t rows, int64_t width, T* out) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const T* gates = gate_up + 2 * row * width;
    T* results = out + row * width;
    for_lanes<T>(this_block(), 0, width, aligned(gates, gates + width, results), [&](auto lanes) {
      auto gate = lanes.load(gates);
      auto up = lanes.load(gates + width);
      for (int i = 0; i < lanes.kSize; ++i) up[i] *= gate[i] * sigmoid(gate[i]);
      lanes.store(up, results);
    });
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gate_backward(const T* d_out, int64_t rows, int64_t width, T* gate_up) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    T* gates = gate_up + 2 * row * width;
    const T* d_results = d_out + row * width;
    for_lanes<T>(this_block(), 0, width, aligned(gates, gates + width, d_results), [&](auto lanes) {
      auto gate = lanes.load(gates);
      auto up = lanes.load(gates + width);
      auto upstream = lanes.load(d_results);
      for (int i = 0; i < lanes.kSize; ++i) {
        const float open = sigmoid(gate[i]);
        const float d_gate = upstream[i] * open * up[i] * (1 + gate[i] * (1 - open));
        up[i] = upstream[i] * open * gate[i];
        gate[i] = d_gate;
      }
      lanes.store(gate, gates);
      lanes.store(up, gates + width);
    });
  }
}

}  // namespace

void swiglu(Context context, const void* gate_up, int64_t rows, int64_t width, void* out) {
  launch(context, gate_forward<float>, gate_forward<Bf16>, rows, gate_up, rows, width, out);
}

void swiglu_backward(Context context, const void* d_out, int64_t rows, int64_t width, void* gate_up) {
  launch(context, gate_backward<float>, gate_backward<Bf16>, rows, d_out, rows, width, gate_up);
}

}  // namespace prefopt::cuda
