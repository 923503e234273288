// The two parts of the chunked delta rule that are not batched GEMMs.

#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

/// A thread finds one column of one inverse, by forward substitution.
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    substitute(const float* below, int64_t count, int64_t size, float* inverse) {
  const ThreadGroup grid = this_grid();
  for (int64_t task = grid.rank; task < count * size; task += grid.size) {
    const int64_t column = task % size;
    const float* square = below + (task - column) * size;
    float* results = inverse + (task - column) * size + column;
    for (int64_t row = 0; row < size; ++row) {
      float value = row == column ? 1 : 0;
      for_lanes<float>({0, 1}, 0, row, aligned(square + row * size), [&](auto lanes) {
        auto factors = lanes.load(square + row * size);
        for (int i = 0; i < lanes.kSize; ++i) value -= factors[i] * results[(lanes.at + i) * size];
      });
      results[row * size] = value;
    }
  }
}

constexpr int kWarps = kThreads / kWarp;
/// The rows that a thread sums at once, so that it reads each value of shared memory once for them all.
constexpr int kRowsAtOnce = kScannedKeyMultiple;
using RowSums = Floats<kRowsAtOnce>;

/// The matrices of one chunk are small, so their offsets stay in 32 bits.
__device__ const float* row_of(const float* matrix, int row, int width) {
  const int offset = row * width;
  return matrix + offset;
}

// In both products, `b` points to this lane's column of a matrix in shared memory, whose rows are kWarp wide.

/// The rows from `first` on of `a @ b`, where `a` is [rows, depth]. Those past the last repeat it.
__device__ RowSums product_rows(const float* a, int first, int rows, int depth, const float* b) {
  RowSums sums{};
  for (int step = 0; step < depth; step += kPack<float>) {
    PREFOPT_UNROLL
    for (int row = 0; row < kRowsAtOnce; ++row) {
      auto factors =
          Lanes<kPack<float>>{step}.load(row_of(a, first + row < rows ? first + row : rows - 1, depth));
      for (int i = 0; i < kPack<float>; ++i) sums[row] += factors[i] * *row_of(b, step + i, kWarp);
    }
  }
  return sums;
}

/// The same of `a^T @ b`, where `a` is [depth, rows].
__device__ RowSums transposed_product_rows(const float* a, int first, int rows, int depth, const float* b) {
  RowSums sums{};
  for (int step = 0; step < depth; ++step) {
    auto factors = Lanes<kRowsAtOnce>{first}.load(row_of(a, step, rows));
    for (int row = 0; row < kRowsAtOnce; ++row) sums[row] += factors[row] * *row_of(b, step, kWarp);
  }
  return sums;
}

/// Calls `take` with each of `rows` that falls to this warp, and with its sum from `multiply`.
template <class Multiply, class Take>
__device__ void for_product_rows(int rows, const Multiply& multiply, const Take& take) {
  for (int first = static_cast<int>(threadIdx.x) / kWarp * kRowsAtOnce; first < rows;
       first += kWarps * kRowsAtOnce) {
    RowSums sums = multiply(first);
    PREFOPT_UNROLL
    for (int row = 0; row < kRowsAtOnce; ++row) {
      if (first + row < rows) take(first + row, sums[row]);
    }
  }
}

/// One chunk of one head, in this lane's `column` of the state, which may lie past the last.
__device__ void scan_chunk(const Scan& scan, int64_t chunk, int64_t head, int64_t column, float* rows,
                           float* states) {
  __shared__ Floats<kWidestScannedKey * kWarp> state;
  __shared__ Floats<kLongestScannedChunk * kWarp> updated;
  const auto size = static_cast<int>(scan.chunk_size), keys = static_cast<int>(scan.key_width);
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const int64_t values = scan.value_width;
  const bool exists = column < values, is_backward = scan.extra != nullptr;
  const int64_t own = chunk * scan.heads + head, parent = scan.parents[chunk] * scan.heads + head;

  const float* taken = states + (is_backward ? own : parent) * keys * values;
  for (int key = static_cast<int>(threadIdx.x) / kWarp; key < keys; key += kWarps)
    state[key * kWarp + lane] = exists ? taken[key * values + column] : 0;
  __syncthreads();

  const auto read = [&](int first) {
    return product_rows(scan.reads + own * size * keys, first, size, keys, &state[lane]);
  };
  for_product_rows(size, read, [&](int row, float sum) {
    updated[row * kWarp + lane] = exists ? rows[(own * size + row) * values + column] += sum : 0;
  });
  __syncthreads();

  const auto write = [&](int first) {
    return transposed_product_rows(scan.writes + own * size * keys, first, keys, size, &updated[lane]);
  };
  for_product_rows(keys, write, [&](int key, float sum) {
    if (!exists) return;
    const float next = scan.decays[own] * state[key * kWarp + lane] + sum;
    const int64_t at = (own * keys + key) * values + column;
    if (is_backward) {
      states[(parent * keys + key) * values + column] += next + scan.extra[at];
    } else {
      states[at] = next;
    }
  });
  __syncthreads();  // The next chunk may read what this one wrote.
}

/// A state's columns do not mix. So a block takes a warp's width of them in one head, through all chunks.
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    scan_chunks(Scan scan, int64_t slices, float* rows, float* states) {
  for (int64_t task = blockIdx.x; task < scan.heads * slices; task += gridDim.x) {
    for (int64_t turn = 0; turn < scan.chunks; ++turn) {
      scan_chunk(scan, scan.extra != nullptr ? scan.chunks - 1 - turn : turn, task / slices,
                 task % slices * kWarp + threadIdx.x % kWarp, rows, states);
    }
  }
}

}  // namespace

void invert_unit_lower(void* stream, const float* below, int64_t count, int64_t size, float* inverse) {
  launch(substitute, divide_up(count * size, kThreads), stream, below, count, size, inverse);
}

void scan_states(void* stream, Scan scan, float* rows, float* states) {
  if (scan.chunk_size > kLongestScannedChunk || !scans_keys_of(scan.key_width) ||
      !aligned(scan.reads, scan.writes))
    throw std::logic_error("the scan's kernel does not take these chunks");
  const int64_t slices = divide_up(scan.value_width, kWarp);
  launch(scan_chunks, scan.heads * slices, stream, scan, slices, rows, states);
}

}  // namespace prefopt::cuda
