// DeltaNet's gated RMSNorm. Sixteen threads hold one head of one token in their registers.

#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

constexpr int kHeld = Piece<float>::kSize;
constexpr int kHeadTeam = kWidestGatedHead / kHeld;
constexpr int kHeadsInBlock = kThreads / kHeadTeam;

/// A thread's part of one head. A thread beyond the last head has a width of 0, and only joins the shuffles.
template <class T>
struct HeadPart {
  __device__ HeadPart(const GatedNorm& norm, int64_t first_row)
      : full_width(static_cast<int>(norm.layout.width)) {
    const int64_t row = first_row + threadIdx.x / kHeadTeam;
    const bool exists = row < norm.layout.tokens * norm.layout.heads;
    const auto own = static_cast<uint32_t>(exists ? row : 0),
               token = own / static_cast<uint32_t>(norm.layout.heads);
    width = exists ? full_width : 0;
    dense = int64_t{own} * full_width;
    strided = token * norm.layout.stride + (own - token * norm.layout.heads) * full_width;
  }

  __device__ static int first() { return static_cast<int>(threadIdx.x % kHeadTeam) * kHeld; }
  __device__ Piece<T> load(const void* array, int64_t start) const {
    return Piece<T>::load(static_cast<const T*>(array) + start, first(), width);
  }
  __device__ void store(Floats<kHeld> values, T* head) const {
    Piece<T>::store(values, first(), width, head);
  }
  __device__ float mean_of_products(Floats<kHeld> left, Floats<kHeld> right) const {
    float sum = 0;
    for (int i = 0; i < kHeld; ++i) sum += left[i] * right[i];
    return reduce_lanes(sum, kHeadTeam, Add()) / static_cast<float>(full_width);
  }

  int full_width;
  int width;
  int64_t dense;
  int64_t strided;
};

template <class Body>
__device__ void for_head_rows(const GatedNorm& norm, const Body& body) {
  for (int64_t row = int64_t{blockIdx.x} * kHeadsInBlock; row < norm.layout.tokens * norm.layout.heads;
       row += int64_t{gridDim.x} * kHeadsInBlock)
    body(row);
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) gated_norm_forward(GatedNorm norm, T* out) {
  for_head_rows(norm, [&](int64_t row) {
    const HeadPart<T> part(norm, row);
    const Piece<T> stored_x = part.load(norm.x, part.dense), stored_gate = part.load(norm.gate, part.strided);
    Floats<kHeld> weight = part.load(norm.weight, 0).floats(), x = stored_x.floats(),
                  gate = stored_gate.floats();
    const float scale = rsqrtf(part.mean_of_products(x, x) + norm.epsilon);
    for (int i = 0; i < kHeld; ++i) x[i] *= scale * weight[i] * gate[i] * sigmoid(gate[i]);
    part.store(x, out + part.dense);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    gated_norm_gradients(GatedNorm norm, T* gradient, T* d_gate, float* partials) {
  Floats<kHeld> d_weight{};
  for_head_rows(norm, [&](int64_t row) {
    const HeadPart<T> part(norm, row);
    const Piece<T> stored_x = part.load(norm.x, part.dense), stored_gate = part.load(norm.gate, part.strided);
    const Piece<T> stored_upstream = part.load(gradient, part.dense);
    Floats<kHeld> weight = part.load(norm.weight, 0).floats(), unit = stored_x.floats(),
                  gate = stored_gate.floats();
    Floats<kHeld> d_unit = stored_upstream.floats();
    const float scale = rsqrtf(part.mean_of_products(unit, unit) + norm.epsilon);
    for (int i = 0; i < kHeld; ++i) {
      const float open = sigmoid(gate[i]), d_normed = d_unit[i] * gate[i] * open;
      unit[i] *= scale;
      gate[i] = d_unit[i] * unit[i] * weight[i] * open * (1 + gate[i] * (1 - open));
      d_unit[i] = d_normed * weight[i];
      if (part.width > 0) d_weight[i] += d_normed * unit[i];
    }
    const float along = part.mean_of_products(d_unit, unit);
    for (int i = 0; i < kHeld; ++i) d_unit[i] = (d_unit[i] - unit[i] * along) * scale;
    part.store(d_unit, gradient + part.dense);
    part.store(gate, d_gate + part.strided);
  });
  if (partials == nullptr) return;

  __shared__ Array<Floats<kWidestGatedHead>, kHeadsInBlock> of_teams;
  for (int i = 0; i < kHeld; ++i)
    of_teams[static_cast<int>(threadIdx.x / kHeadTeam)][HeadPart<T>::first() + i] = d_weight[i];
  __syncthreads();
  if (const auto column = static_cast<int>(threadIdx.x); column < norm.layout.width) {
    float total = 0;
    for (int team = 0; team < kHeadsInBlock; ++team) total += of_teams[team][column];
    partials[blockIdx.x * norm.layout.width + column] = total;
  }
}

}  // namespace

int64_t gated_norm_partials(HeadLayout layout) {
  constexpr int64_t kMost = 4096;
  return std::min(divide_up(layout.tokens * layout.heads, kHeadsInBlock), kMost);
}

void gated_norm(Context context, GatedNorm norm, void* out) {
  launch(context, gated_norm_forward<float>, gated_norm_forward<Bf16>,
         divide_up(norm.layout.tokens * norm.layout.heads, kHeadsInBlock), norm, out);
}

void gated_norm_backward(Context context, GatedNorm norm, void* gradient, void* d_gate,
                         float* d_weight_partials) {
  launch(context, gated_norm_gradients<float>, gated_norm_gradients<Bf16>, gated_norm_partials(norm.layout),
         norm, gradient, d_gate, d_weight_partials);
}

}  // namespace prefopt::cuda
