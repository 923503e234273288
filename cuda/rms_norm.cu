#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

/// The widest row whose weight gradient is summed in shared memory. Wider rows are summed in the partials.
constexpr int kSharedWidth = 8192;
/// A row of up to this width goes to a warp, or to a part of one. A whole block would mostly idle on it.
constexpr int kNarrowWidth = kSharedWidth / (kThreads / kWarp);
/// The blocks that must fit a multiprocessor together. A row gives each thread few loads, so it takes this
/// many to keep the memory busy.
constexpr int kNormBlocks = 4;
/// The most partial sums: one for each block that an H100's 132 multiprocessors hold at once.
constexpr int64_t kMostPartials = int64_t{132} * kNormBlocks;

/// The rows of a norm, and how a block's threads divide them.
struct NormRows {
  NormRows(int64_t tokens, int64_t its_stride, int64_t its_heads, int64_t its_width)
      : count(tokens * its_heads),
        stride(its_stride),
        heads(static_cast<int>(its_heads)),
        width(static_cast<int>(its_width)) {
    while (team < kWarp && team * kPack<Bf16> < width) team *= 2;
    if (width > kNarrowWidth) team = kThreads;
  }

  [[nodiscard]] __host__ __device__ int in_block() const { return kThreads / team; }
  /// Returns a row's offset in the strided arrays. It divides in 32 bits, since 64-bit division is slow.
  [[nodiscard]] __device__ int64_t start_of(int64_t row) const {
    const uint32_t token = static_cast<uint32_t>(row) / heads;
    return token * stride + (row - int64_t{token} * heads) * width;
  }

  /// Calls `body` with each row of this thread's team, and its width. Every thread of the block makes equally
  /// many calls, since they reduce together, so a team that has no row left gets a width of 0.
  template <class Body>
  __device__ void for_each(const Body& body) const {
    for (int64_t first = int64_t{blockIdx.x} * in_block(); first < count;
         first += int64_t{gridDim.x} * in_block()) {
      const int64_t row = first + threadIdx.x / team;
      body(row < count ? row : first, row < count ? width : 0);
    }
  }
  [[nodiscard]] __device__ ThreadGroup own_team() const { return {threadIdx.x & (team - 1), team}; }
  /// The mean over a row, from each of its threads' sums.
  [[nodiscard]] __device__ float mean(float sum) const {
    return (team == kThreads ? reduce_block(sum, Add()) : reduce_lanes(sum, team, Add())) /
           static_cast<float>(width);
  }

  int64_t count;
  int64_t stride;  ///< elements between tokens in the strided arrays; the other arrays are contiguous
  int heads;       ///< the neighbouring rows of one token
  int width;
  int team = 1;  ///< the threads that share a row: a block's, or a power of two up to a warp's
};

/// The RMSNorm. `x` and `normed` are strided, and may alias. `sum`, unless null, gets the norm's input.
template <class T>
__global__ void __launch_bounds__(kThreads, kNormBlocks)
    norm_forward(NormRows rows, const T* x, const T* branch, const T* weight, float epsilon, float offset,
                 T* sum, T* normed) {
  const bool packable = (rows.width | rows.stride) % kPack<T> == 0 && aligned(x, branch, weight, sum, normed);
  rows.for_each([&](int64_t row, int width) {
    const int64_t dense = row * rows.width;
    const int64_t strided = rows.start_of(row);
    float squares = 0;
    for_lanes<T>(rows.own_team(), 0, width, packable, [&](auto lanes) {
      auto values = lanes.load(x + strided);
      if (branch != nullptr) {
        auto added = lanes.load(branch + dense);
        for (int i = 0; i < lanes.kSize; ++i)
          values[i] = static_cast<float>(static_cast<T>(values[i] + added[i]));
      }
      if (sum != nullptr) lanes.store(values, sum + dense);
      for (int i = 0; i < lanes.kSize; ++i) squares += values[i] * values[i];
    });
    const float scale = rsqrtf(rows.mean(squares) + epsilon);
    for_lanes<T>(rows.own_team(), 0, width, packable, [&](auto lanes) {
      auto values = lanes.load(branch != nullptr ? sum + dense : x + strided);
      auto weights = lanes.load(weight);
      for (int i = 0; i < lanes.kSize; ++i) values[i] *= scale * (weights[i] + offset);
      lanes.store(values, normed + strided);
    });
  });
}

/// The RMSNorm's backward. `d_normed` and `d_sum` are strided, and may alias.
template <class T>
__global__ void __launch_bounds__(kThreads, kNormBlocks)
    norm_backward(NormRows rows, const T* d_normed, const T* d_residual, const T* sum, const T* weight,
                  float epsilon, float offset, T* d_sum, float* partials) {
  alignas(kPackBytes) __shared__ Floats<kSharedWidth> of_teams;
  float* partial = partials + int64_t{blockIdx.x} * rows.width;
  float* d_weight = rows.width <= kSharedWidth
                        ? &of_teams[static_cast<int>(threadIdx.x) / rows.team * rows.width]
                        : partial;
  const bool packable = (rows.width | rows.stride) % kPack<T> == 0 &&
                        aligned(d_normed, d_residual, sum, weight, d_sum, partials);
  // Each team has its own `d_weight`, and a column of it belongs to one thread, so the sums need no barrier.
  const auto for_columns = [&](int width, const auto& body) {
    for_lanes<T>(rows.own_team(), 0, width, packable, body);
  };

  for_columns(rows.width, [&](auto lanes) { lanes.store({}, d_weight); });
  rows.for_each([&](int64_t row, int width) {
    const int64_t dense = row * rows.width;
    const int64_t strided = rows.start_of(row);
    float squares = 0;
    float products = 0;
    for_columns(width, [&](auto lanes) {
      auto values = lanes.load(sum + dense);
      auto upstream = lanes.load(d_normed + strided);
      auto weights = lanes.load(weight);
      for (int i = 0; i < lanes.kSize; ++i) {
        squares += values[i] * values[i];
        products += upstream[i] * (weights[i] + offset) * values[i];
      }
    });
    const float scale = rsqrtf(rows.mean(squares) + epsilon);
    const float along = rows.mean(products) * scale;
    for_columns(width, [&](auto lanes) {
      auto values = lanes.load(sum + dense);
      auto upstream = lanes.load(d_normed + strided);
      auto weights = lanes.load(weight);
      auto totals = lanes.load(d_weight);
      auto result = d_residual != nullptr ? lanes.load(d_residual + dense) : decltype(values){};
      for (int i = 0; i < lanes.kSize; ++i) {
        const float unit = values[i] * scale;
        result[i] += (upstream[i] * (weights[i] + offset) - unit * along) * scale;
        totals[i] += upstream[i] * unit;
      }
      lanes.store(result, d_sum + strided);
      lanes.store(totals, d_weight);
    });
  });

  if (rows.width > kSharedWidth) return;
  __syncthreads();
  for (auto column = static_cast<int>(threadIdx.x); column < rows.width; column += kThreads) {
    float total = 0;
    for (int team = 0; team < rows.in_block(); ++team) total += of_teams[team * rows.width + column];
    partial[column] = total;
  }
}

template <class... Arguments>
void launch_forward(Context context, const NormRows& rows, Arguments... arguments) {
  launch(context, norm_forward<float>, norm_forward<Bf16>, divide_up(rows.count, rows.in_block()), rows,
         arguments...);
}

template <class... Arguments>
void launch_backward(Context context, const NormRows& rows, Arguments... arguments) {
  launch(context, norm_backward<float>, norm_backward<Bf16>, rms_norm_partials(rows.count, rows.width), rows,
         arguments...);
}

}  // namespace

void add_rms_norm(Context context, const void* x, const void* branch, const void* weight, int64_t rows,
                  int64_t width, float epsilon, float offset, void* sum, void* normed) {
  launch_forward(context, {rows, width, 1, width}, x, branch, weight, epsilon, offset,
                 branch != nullptr ? sum : nullptr, normed);
}

int64_t rms_norm_partials(int64_t rows, int64_t width) {
  return std::min(divide_up(rows, int64_t{2} * NormRows(rows, width, 1, width).in_block()), kMostPartials);
}

void add_rms_norm_backward(Context context, const void* d_normed, const void* d_residual, const void* sum,
                           const void* weight, int64_t rows, int64_t width, float epsilon, float offset,
                           void* d_sum, float* d_weight_partials) {
  launch_backward(context, {rows, width, 1, width}, d_normed, d_residual, sum, weight, epsilon, offset, d_sum,
                  d_weight_partials);
}

void head_norm(Context context, void* values, HeadLayout layout, const void* weight, float epsilon,
               float offset, void* input) {
  launch_forward(context, {layout.tokens, layout.stride, layout.heads, layout.width}, values, nullptr, weight,
                 epsilon, offset, input, values);
}

void head_norm_backward(Context context, void* gradient, HeadLayout layout, const void* input,
                        const void* weight, float epsilon, float offset, float* d_weight_partials) {
  launch_backward(context, {layout.tokens, layout.stride, layout.heads, layout.width}, gradient, nullptr,
                  input, weight, epsilon, offset, gradient, d_weight_partials);
}

}  // namespace prefopt::cuda
