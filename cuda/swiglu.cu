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

/// Clamps `x` from above. A NaN stays one.
__device__ float at_most(float x, float limit) { return x > limit ? limit : x; }

__device__ float clamped_up(float up, ops::Gate form) {
  return -at_most(-at_most(up, form.limit), form.limit) + form.up_offset;
}

/// Some neighbouring gates of a row with their ups, or their gradients.
template <int kCount>
struct GateUp {
  template <class T>
  __device__ GateUp(Lanes<kCount> lanes, const T* row, int64_t width, ops::Gate form)
      : gate(lanes.load(form.is_interleaved ? row + lanes.at : row)),
        up(lanes.load(form.is_interleaved ? row + lanes.at + kCount : row + width)) {
    if (!form.is_interleaved) return;
    Floats<kCount> low = gate, high = up;
    PREFOPT_UNROLL
    for (int i = 0; i < 2 * kCount; ++i)
      (i % 2 == 0 ? gate : up)[i / 2] = (i < kCount ? low : high)[i % kCount];
  }

  template <class T>
  __device__ void store(Lanes<kCount> lanes, T* row, int64_t width, ops::Gate form) {
    Floats<kCount> low = gate, high = up;
    if (form.is_interleaved) {
      PREFOPT_UNROLL
      for (int i = 0; i < 2 * kCount; ++i)
        (i < kCount ? low : high)[i % kCount] = (i % 2 == 0 ? gate : up)[i / 2];
    }
    lanes.store(low, form.is_interleaved ? row + lanes.at : row);
    lanes.store(high, form.is_interleaved ? row + lanes.at + kCount : row + width);
  }

  Floats<kCount> gate;
  Floats<kCount> up;
};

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
      GateUp in(lanes, gates, width, form);
      for (int i = 0; i < lanes.kSize; ++i) {
        const float gate = at_most(in.gate[i], form.limit);
        in.up[i] = clamped_up(in.up[i], form) * (gate * gate_sigmoid(gate, form) * scale);
      }
      lanes.store(in.up, results);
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
      GateUp in(lanes, gates, width, form);
      auto upstream = lanes.load(d_results);
      for (int i = 0; i < lanes.kSize; ++i) {
        const float gate = at_most(in.gate[i], form.limit), up = clamped_up(in.up[i], form);
        const float open = gate_sigmoid(gate, form), opened = upstream[i] * open;
        const float d_gate = opened * scale * up * (1 + gate * (1 - open) * inner_slope(gate, form));
        d_scale += opened * gate * up;
        in.up[i] = fabsf(in.up[i]) > form.limit ? 0 : opened * scale * gate;
        in.gate[i] = in.gate[i] > form.limit ? 0 : d_gate;
      }
      in.store(lanes, gates, width, form);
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
