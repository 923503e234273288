#pragma once

// Code that the kernels share: 16-byte loads and stores with a scalar tail, and reductions over a block.

#include "cuda/launch.cuh"

namespace prefopt::cuda {

using Bf16 = __nv_bfloat16;

inline constexpr int kPackBytes = 16;
template <class T>
inline constexpr int kPack = kPackBytes / sizeof(T);

/// A stand-in for std::array, whose members cannot be called on the device.
template <class T, int kCount>
struct Array {
  T at[kCount];  // NOLINT(modernize-avoid-c-arrays)

  __device__ T& operator[](int index) { return at[index]; }
};

template <int kCount>
using Floats = Array<float, kCount>;

/// `kCount` neighbouring elements of an array: one, or as many as fill whole 16-byte words.
template <int kCount>
struct Lanes {
  static constexpr int kSize = kCount;
  int64_t at;

  template <class T>
  __device__ Floats<kCount> load(const T* array) const {
    Floats<kCount> values;
    if constexpr (kCount == 1) {
      values[0] = static_cast<float>(array[at]);
    } else {
      for (int first = 0; first < kCount; first += kPack<T>) {
        const uint4 word = *reinterpret_cast<const uint4*>(array + at + first);
        Array<T, kPack<T>> elements;
        memcpy(static_cast<void*>(elements.at), &word, sizeof word);
        for (int i = 0; i < kPack<T>; ++i) values[first + i] = static_cast<float>(elements[i]);
      }
    }
    return values;
  }

  template <class T>
  __device__ void store(Floats<kCount> values, T* array) const {
    if constexpr (kCount == 1) {
      array[at] = static_cast<T>(values[0]);
    } else {
      for (int first = 0; first < kCount; first += kPack<T>) {
        Array<T, kPack<T>> elements;
        for (int i = 0; i < kPack<T>; ++i) elements[i] = static_cast<T>(values[first + i]);
        uint4 word;
        memcpy(&word, elements.at, sizeof word);
        *reinterpret_cast<uint4*>(array + at + first) = word;
      }
    }
  }
};

/// Whether all the pointers are 16-byte aligned. A null pointer counts as aligned.
template <class... Pointers>
__host__ __device__ bool aligned(Pointers... pointers) {
  return ((reinterpret_cast<uintptr_t>(pointers) % kPackBytes == 0) && ...);
}

/// Eight neighbouring elements as they are stored. A thread waits for a load only when it converts the
/// values, so one that loads several pieces first has them all in flight together.
template <class T>
struct Piece {
  static constexpr int kSize = 8;

  /// Loads from a row that has `width` elements, with zeros for those beyond it.
  __device__ static Piece load(const T* row, int first, int width) {
    Piece piece;
    if (first + kSize <= width && aligned(row + first)) {
      for (int word = 0; word < kSize / kPack<T>; ++word)
        piece.words[word] = reinterpret_cast<const uint4*>(row + first)[word];
      return piece;
    }
    Array<T, kSize> elements;
    PREFOPT_UNROLL
    for (int i = 0; i < kSize; ++i) elements[i] = first + i < width ? row[first + i] : static_cast<T>(0.0F);
    memcpy(piece.words.at, elements.at, sizeof elements);
    return piece;
  }

  __device__ static void store(Floats<kSize> values, int first, int width, T* row) {
    if (first + kSize <= width && aligned(row + first)) return Lanes<kSize>{first}.store(values, row);
    PREFOPT_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if (first + i < width) row[first + i] = static_cast<T>(values[i]);
    }
  }

  [[nodiscard]] __device__ Floats<kSize> floats() const {
    Array<T, kSize> elements;
    memcpy(static_cast<void*>(elements.at), words.at, sizeof elements);
    Floats<kSize> values;
    for (int i = 0; i < kSize; ++i) values[i] = static_cast<float>(elements[i]);
    return values;
  }

  Array<uint4, kSize / kPack<T>> words;
};

/// The threads that share a span, and this thread's place among them.
struct ThreadGroup {
  int64_t rank;
  int64_t size;
};

__device__ inline ThreadGroup this_block() { return {threadIdx.x, kThreads}; }
__device__ inline ThreadGroup this_grid() {
  return {int64_t{blockIdx.x} * kThreads + threadIdx.x, int64_t{gridDim.x} * kThreads};
}

/// Covers `[begin, end)` in packs of T and then a scalar tail, or all in scalars if the arrays are not
/// `packable` at `begin`. With the same arguments, an element always goes to the same thread.
template <class T, class Body>
__device__ void for_lanes(ThreadGroup team, int64_t begin, int64_t end, bool packable, const Body& body) {
  const int64_t packs = packable ? (end - begin) / kPack<T> : 0;
  for (int64_t pack = team.rank; pack < packs; pack += team.size)
    body(Lanes<kPack<T>>{begin + pack * kPack<T>});
  for (int64_t at = begin + packs * kPack<T> + team.rank; at < end; at += team.size) body(Lanes<1>{at});
}

/// Reduces over each `count` neighbouring threads, a power of two up to a warp. Every thread of the warp must
/// call this, and each gets the result of its own group.
template <class Value, class Combine>
__device__ Value reduce_lanes(Value value, int count, const Combine& combine) {
  for (int distance = count / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  return value;
}

/// Reduces over a block. Every thread of the block must call this, and each gets the result.
template <class Value, class Combine>
__device__ Value reduce_block(Value value, const Combine& combine) {
  __shared__ Array<Value, kThreads / kWarp> of_warps;
  value = reduce_lanes(value, kWarp, combine);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warps[0];
  for (int warp = 1; warp < kThreads / kWarp; ++warp) value = combine(value, of_warps[warp]);
  __syncthreads();  // The next reduction writes the same words.
  return value;
}

/// The logistic function, by the GPU's own exponential and reciprocal. They are exact to a few roundings, and
/// the exactly rounded ones take so many instructions that a kernel in bf16 would no longer be memory-bound.
__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

/// Computes `tanh(logit / cap)`. The absolute error is one rounding, which is exact enough for a logit.
__device__ inline float tanh_over_cap(float logit, float cap) { return 2 * sigmoid(logit * (2 / cap)) - 1; }

struct Add {
  template <class Value>
  __device__ Value operator()(Value a, Value b) const {
    return a + b;
  }
};

}  // namespace prefopt::cuda
