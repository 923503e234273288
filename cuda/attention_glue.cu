#include <cmath>

#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

/// Returns the head that an element of a row is in. It divides in 32 bits, since 64-bit division is slow.
__device__ int64_t head_at(int64_t element, int64_t width) {
  return static_cast<uint32_t>(element) / static_cast<uint32_t>(width);
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    merge_calls(AttentionResult own, AttentionResult trunks, const int64_t* has_trunk, int64_t tokens,
                int64_t heads, int64_t width, T* out, float* log_sums, float* trunk_log_sums) {
  const bool packable = width % kPack<T> == 0 && aligned(own.out, trunks.out, out);
  for (int64_t row = blockIdx.x; row < tokens; row += gridDim.x) {
    const bool merges = has_trunk[row] != 0;
    const int64_t first = row * heads * width;
    for_lanes<T>(this_block(), 0, heads * width, packable, [&](auto lanes) {
      const int64_t head = head_at(lanes.at, width);
      const int64_t place = head * tokens + row;
      auto values = lanes.load(static_cast<const T*>(own.out) + first);
      float log_sum = own.log_sums[place];
      if (merges) {
        const float other = trunks.log_sums[place];
        const float share = 1 / (1 + expf(log_sum - other));
        auto others = lanes.load(static_cast<const T*>(trunks.out) + first);
        for (int i = 0; i < lanes.kSize; ++i) values[i] += share * (others[i] - values[i]);
        log_sum = fmaxf(log_sum, other) + log1pf(expf(-fabsf(log_sum - other)));
      }
      lanes.store(values, out + first);
      if (lanes.at != head * width) return;
      log_sums[place] = log_sum;
      trunk_log_sums[place] = merges ? log_sum : INFINITY;
    });
  }
}

/// The sum of both calls' gradients for some elements of one head of a token's `qkv`.
template <class T, int kCount>
__device__ Floats<kCount> sum_of_copies(const AttentionGradients& own, const AttentionGradients& trunks,
                                        const GatheredHeads& heads, int64_t row, int64_t head,
                                        Lanes<kCount> lanes) {
  Floats<kCount> sum{};
  const auto add = [&](const void* gradient, int64_t its_head) {
    auto term = lanes.load(static_cast<const T*>(gradient) + its_head * heads.stored_width);
    for (int i = 0; i < kCount; ++i) sum[i] += term[i];
  };
  if (head < heads.query) {
    add(own.query, row * heads.query + head);
    if (trunks.query != nullptr) add(trunks.query, row * heads.query + head);
    return sum;
  }
  const bool is_key = head < heads.query + heads.key_value;
  const int64_t key_head = head - heads.query - (is_key ? 0 : heads.key_value);
  const void* const of_own = is_key ? own.key : own.value;
  const void* const of_trunks = is_key ? trunks.key : trunks.value;
  for (int64_t index = heads.copy_offsets[row]; index < heads.copy_offsets[row + 1]; ++index) {
    const int64_t copy = heads.copies[index];
    const bool is_own = copy < heads.own_keys;
    add(is_own ? of_own : of_trunks, (is_own ? copy : copy - heads.own_keys) * heads.key_value + key_head);
  }
  return sum;
}

template <class T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    join_gradients(AttentionGradients own, AttentionGradients trunks, GatheredHeads heads, int64_t half,
                   const float* cos, const float* sin, T* d_qkv) {
  const int64_t width = heads.width;
  const int64_t rotated = heads.query + heads.key_value;
  const int64_t all = rotated + heads.key_value;
  const bool packable =
      half % kPack<T> == 0 && width % kPack<T> == 0 && heads.stored_width % kPack<T> == 0 &&
      aligned(own.query, own.key, own.value, trunks.query, trunks.key, trunks.value, cos, sin, d_qkv);
  for (int64_t row = blockIdx.x; row < heads.tokens; row += gridDim.x) {
    // RoPE pairs a low element with a high one. The thread of the low element writes both.
    for_lanes<T>(this_block(), 0, all * width, packable, [&](auto span) {
      using Span = decltype(span);
      const int64_t head = head_at(span.at, width);
      const Span low{span.at - head * width};
      const bool is_paired = head < rotated && low.at < 2 * half;
      if (is_paired && low.at >= half) return;
      T* const result = d_qkv + (row * all + head) * width;
      auto a = sum_of_copies<T>(own, trunks, heads, row, head, low);
      if (is_paired) {
        const Span high{low.at + half};
        auto b = sum_of_copies<T>(own, trunks, heads, row, head, high);
        auto c = low.load(cos + row * half);
        auto s = low.load(sin + row * half);
        for (int i = 0; i < Span::kSize; ++i) {
          const float turned = a[i] * c[i] + b[i] * s[i];
          b[i] = b[i] * c[i] - a[i] * s[i];
          a[i] = turned;
        }
        high.store(b, result);
      }
      low.store(a, result);
    });
  }
}

}  // namespace

void merge_attention(Context context, AttentionResult own, AttentionResult trunks, const int64_t* has_trunk,
                     int64_t tokens, int64_t heads, int64_t width, void* out, float* log_sums,
                     float* trunk_log_sums) {
  launch(context, merge_calls<float>, merge_calls<Bf16>, tokens, own, trunks, has_trunk, tokens, heads, width,
         out, log_sums, trunk_log_sums);
}

void join_attention_gradients(Context context, AttentionGradients own, AttentionGradients trunks,
                              GatheredHeads heads, int64_t half, const float* cos, const float* sin,
                              void* d_qkv) {
  launch(context, join_gradients<float>, join_gradients<Bf16>, heads.tokens, own, trunks, heads, half, cos,
         sin, d_qkv);
}

}  // namespace prefopt::cuda
