#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

__device__ float gate_sigmoid(float x, ops::Gate form) {
  return sigmoid(x * (static_cast<float>(form.linear) + static_cast<float>(form.cubic) * x * x));
}

/// The derivative of the sigmoid's argument.
__device__ float inner_slope(float x, ops::Gate form) {
  return static_cast<float>(form.linear) + 3 * static_cast<float>(form.cubic) * x * x;
}

/// Calls `body` with each row of this thread's team, which is a warp or a block.
template <class Body>
__device__ void for_team_rows(int team, int64_t rows, const Body& body) {
  const int in_block = kThreads / team;
  for (int64_t row = int64_t{blockIdx.x} * in_block + threadIdx.x / team; row < rows;
       row += int64_t{gridDim.x} * in_block)
    body(row, ThreadGroup{threadIdx.x & (team - 1), team});
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gate_forward(int team, const T* gate_up, int64_t rows, int64_t width, ops::Gate form, T* out,
                 const float* scales) {
  for_team_rows(team, rows, [&](int64_t row, ThreadGroup threads) {
    const T* gates = gate_up + 2 * row * width;
    T* results = out + row * width;
    const float scale = scales != nullptr ? scales[row] : 1;
    for_lanes<T>(threads, 0, width, aligned(gates, gates + width, results), [&](auto lanes) {
      auto gate = lanes.load(gates);
      auto up = lanes.load(gates + width);
      for (int i = 0; i < lanes.kSize; ++i) up[i] *= gate[i] * gate_sigmoid(gate[i], form) * scale;
      lanes.store(up, results);
    });
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gate_backward(int team, const T* d_out, int64_t rows, int64_t width, ops::Gate form, T* gate_up,
                  const float* scales, float* d_scales) {
  for_team_rows(team, rows, [&](int64_t row, ThreadGroup threads) {
    T* gates = gate_up + 2 * row * width;
    const T* d_results = d_out + row * width;
    const float scale = scales != nullptr ? scales[row] : 1;
    float d_scale = 0;
    for_lanes<T>(threads, 0, width, aligned(gates, gates + width, d_results), [&](auto lanes) {
      auto gate = lanes.load(gates);
      auto up = lanes.load(gates + width);
      auto upstream = lanes.load(d_results);
      for (int i = 0; i < lanes.kSize; ++i) {
        const float open = gate_sigmoid(gate[i], form), opened = upstream[i] * open;
        const float d_gate = opened * scale * up[i] * (1 + gate[i] * (1 - open) * inner_slope(gate[i], form));
        d_scale += opened * gate[i] * up[i];
        up[i] = opened * scale * gate[i];
        gate[i] = d_gate;
      }
      lanes.store(gate, gates);
      lanes.store(up, gates + width);
    });
    if (scales == nullptr) return;
    d_scale = reduce_lanes(d_scale, kWarp, Add());
    if (threads.rank == 0) d_scales[row] = d_scale;
  });
}

/// Returns the threads that share a row. A narrow row gets a warp, since most of a block would idle on it.
int team_for(int64_t width) { return width < int64_t{kThreads} * kPack<Bf16> ? kWarp : kThreads; }

}  // namespace

void swiglu(Context context, const void* gate_up, int64_t rows, int64_t width, ops::Gate form, void* out,
            const float* scales) {
  const int team = team_for(width);
  launch(context, gate_forward<float>, gate_forward<Bf16>, divide_up(rows, kThreads / team), team, gate_up,
         rows, width, form, out, scales);
}

void swiglu_backward(Context context, const void* d_out, int64_t rows, int64_t width, ops::Gate form,
                     void* gate_up, const float* scales, float* d_scales) {
  const int team = scales != nullptr ? kWarp : team_for(width);
  launch(context, gate_backward<float>, gate_backward<Bf16>, divide_up(rows, kThreads / team), team, d_out,
         rows, width, form, gate_up, scales, d_scales);
}

}  // namespace prefopt::cuda
