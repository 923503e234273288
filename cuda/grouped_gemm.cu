// Grouped GEMMs whose sizes are on the device. A block computes one tile of one group's result: on the tensor
// cores in bf16, and with ordinary multiplications in float32. Each sum runs through the depth in order, so a
// row's result does not depend on the other rows.

#include <type_traits>

#include "cuda/tensor_cores.cuh"

namespace prefopt::cuda {
namespace {

/// The side of the squares that a warp's part of a tile is made of.
constexpr int kSquare = 16;
/// The depth that one stage of the pipeline covers.
template <class T>
constexpr int kStageDepth = 4 * kPack<T>;

template <int kItsRows, int kItsColumns, int kItsWarpsAcross, int kItsStages, int kItsBlocks>
struct Tiling {
  static constexpr int kRows = kItsRows;
  static constexpr int kColumns = kItsColumns;
  static constexpr int kWarpsAcross = kItsWarpsAcross;
  static constexpr int kStages = kItsStages;
  static constexpr int kBlocks = kItsBlocks;  ///< the blocks that must fit a multiprocessor together
  // The squares of one warp.
  static constexpr int kDown = kRows / kSquare / (kThreads / kWarp / kWarpsAcross);
  static constexpr int kAcross = kColumns / kSquare / kWarpsAcross;
};
using LargeTiles = Tiling<128, 128, 4, 3, 2>;
// LoRA's products are memory-bound. Either their result is as narrow as the rank, or their depth is.
using NarrowTiles = Tiling<128, 16, 1, 4, 3>;
using ShallowTiles = Tiling<64, 128, 4, 2, 3>;
constexpr int64_t kThin = 48;

/// The part of a factor that a tile needs, from its first element on.
template <class T>
struct Factor {
  const T* first;
  int64_t stride;
  int side;  ///< the rows of the left factor, or the columns of the right one
  int depth;
};

/// One stage of a factor in shared memory, laid out as it is in global memory. `kAlongDepth` says whether
/// neighbours in memory differ in depth.
template <class T, int kSide, bool kAlongDepth>
struct Stage {
  static constexpr int kLines = kAlongDepth ? kSide : kStageDepth<T>;
  static constexpr int kLength = kAlongDepth ? kStageDepth<T> : kSide;
  static constexpr int kPacks = kLength / kPack<T>;

  /// The packs of each line are permuted, so that eight lines' packs of one column lie in different banks.
  __device__ T* element(int line, int along) {
    const int swizzle = kPacks >= 8 ? line % 8 : line / (8 / kPacks) % kPacks;
    return &values[line * kLength + (along ^ (swizzle * kPack<T>))];
  }
  __device__ T* at(int side, int depth) { return kAlongDepth ? element(side, depth) : element(depth, side); }

  /// Starts to load the factor from `depth` on. Elements outside the factor become zero.
  __device__ void load(const Factor<T>& factor, int depth) {
    const T* const first = factor.first + (kAlongDepth ? depth : depth * factor.stride);
    const int lines = kAlongDepth ? factor.side : factor.depth - depth;
    const int length = kAlongDepth ? factor.depth - depth : factor.side;
    PREFOPT_UNROLL
    for (int turn = 0; turn < kLines * kPacks; turn += kThreads) {
      const int pack = turn + static_cast<int>(threadIdx.x % kThreads);
      if (pack >= kLines * kPacks) break;
      const int line = pack / kPacks, along = pack % kPacks * kPack<T>;
      const int count = line < lines ? length - along : 0;
      const T* const from = first + line * factor.stride + along;
      T* const to = element(line, along);
      if (count >= kPack<T> && aligned(from)) {
        copy_async(to, from);
        continue;
      }
      *reinterpret_cast<uint4*>(to) = {};
      PREFOPT_ROLLED
      for (int i = 0; i < count && i < kPack<T>; ++i) to[i] = from[i];
    }
  }

  /// Loads a square as four 8x8 matrices: both halves of the side for each half of the depth in turn.
  __device__ Fragment square(int side, int depth) {
    const int lane = static_cast<int>(threadIdx.x % kWarp);
    side += lane & 8;
    depth += lane / 16 * 8;
    return load_fragment<!kAlongDepth>(kAlongDepth ? at(side + lane % 8, depth) : at(side, depth + lane % 8));
  }

  alignas(kPackBytes) Array<T, kLines * kLength> values;
};

/// A lane's sums of one square, laid out as in multiply_add(), for the left and the right half.
using SquareSums = Array<Floats<4>, 2>;

/// A warp's part of a tile.
template <class Tiles>
struct WarpSums {
  __device__ static int first_row() {
    return static_cast<int>(threadIdx.x / kWarp / Tiles::kWarpsAcross) * Tiles::kDown * kSquare;
  }
  __device__ static int first_column() {
    return static_cast<int>(threadIdx.x / kWarp % Tiles::kWarpsAcross) * Tiles::kAcross * kSquare;
  }

  template <class Left, class Right>
  __device__ void add_on_tensor_cores(Left& left, Right& right) {
    PREFOPT_UNROLL
    for (int depth = 0; depth < kStageDepth<Bf16>; depth += kSquare) {
      Array<Fragment, Tiles::kAcross> columns;
      PREFOPT_UNROLL
      for (int across = 0; across < Tiles::kAcross; ++across)
        columns[across] = right.square(first_column() + across * kSquare, depth);
      PREFOPT_UNROLL
      for (int down = 0; down < Tiles::kDown; ++down) {
        const Fragment rows = left.square(first_row() + down * kSquare, depth);
        PREFOPT_UNROLL
        for (int across = 0; across < Tiles::kAcross; ++across) {
          multiply_add(rows, columns[across][0], columns[across][2], squares[down][across][0]);
          multiply_add(rows, columns[across][1], columns[across][3], squares[down][across][1]);
        }
      }
    }
  }

  template <class Left, class Right>
  __device__ void add_in_float32(Left& left, Right& right) {
    static_assert(Tiles::kDown == 1 && Tiles::kAcross == 1);
    const int lane = static_cast<int>(threadIdx.x % kWarp);
    PREFOPT_ROLLED
    for (int depth = 0; depth < kStageDepth<float>; ++depth) {
      PREFOPT_UNROLL
      for (int i = 0; i < 8; ++i) {
        squares[0][0][i / 4][i % 4] += *left.at(first_row() + lane / 4 + i / 2 % 2 * 8, depth) *
                                       *right.at(first_column() + i / 4 * 8 + lane % 4 * 2 + i % 2, depth);
      }
    }
  }

  Array<Array<SquareSums, Tiles::kAcross>, Tiles::kDown> squares;
};

/// Trades sums among four lanes, so that each holds eight neighbours of one row. Those are in the lower half
/// of the square for an odd lane, and in its right half for the second two lanes of the four.
__device__ Floats<8> as_neighbours(SquareSums sums) {
  Floats<8> values;
  PREFOPT_UNROLL
  for (int i = 0; i < 8; ++i) values[i] = sums[i / 4][i % 4];
  PREFOPT_UNROLL
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool is_upper = (threadIdx.x & distance) != 0;
    PREFOPT_UNROLL
    for (int i = 0; i < 8; ++i) {
      if ((i & (2 * distance)) != 0) continue;
      const float got =
          __shfl_xor_sync(kWholeWarp, is_upper ? values[i] : values[i + 2 * distance], distance);
      values[i] = is_upper ? got : values[i];
      values[i + 2 * distance] = is_upper ? values[i + 2 * distance] : got;
    }
  }
  return values;
}

/// Writes or adds `count` of a row's results, or all eight if there are more.
template <class Out>
__device__ void write_results(const GroupedGemm& gemm, Floats<8> values, int count, Out* out) {
  if (count >= 8 && gemm.out.column_stride == 1 && aligned(out)) {
    Floats<8> old = gemm.accumulates ? Lanes<8>{0}.load(out) : Floats<8>{};
    for (int i = 0; i < 8; ++i) values[i] = old[i] + gemm.scale * values[i];
    Lanes<8>{0}.store(values, out);
    return;
  }
  PREFOPT_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (i >= count) break;
    Out& own = out[i * gemm.out.column_stride];
    own = static_cast<Out>((gemm.accumulates ? static_cast<float>(own) : 0) + gemm.scale * values[i]);
  }
}

template <class Tiles, bool kLeftAlongDepth, bool kRightAlongDepth, class T, class Out>
__device__ void multiply_tile(const GroupedGemm& gemm, Factor<T> left, Factor<T> right, Out* out) {
  __shared__ Array<Stage<T, Tiles::kRows, kLeftAlongDepth>, Tiles::kStages> lefts;
  __shared__ Array<Stage<T, Tiles::kColumns, kRightAlongDepth>, Tiles::kStages> rights;
  const auto load = [&](int step) {
    if (step * kStageDepth<T> < left.depth) {
      lefts[step % Tiles::kStages].load(left, step * kStageDepth<T>);
      rights[step % Tiles::kStages].load(right, step * kStageDepth<T>);
    }
    commit_copies();
  };

  WarpSums<Tiles> sums{};
  const bool has_results = sums.first_row() < left.side && sums.first_column() < right.side;
  PREFOPT_ROLLED
  for (int step = 0; step < Tiles::kStages - 1; ++step) load(step);
  PREFOPT_ROLLED
  for (int step = 0; step * kStageDepth<T> < left.depth; ++step) {
    wait_for_copies<Tiles::kStages - 2>();
    __syncthreads();  // This step's stage has arrived, and the last step's is free.
    load(step + Tiles::kStages - 1);
    if (!has_results) continue;
    if constexpr (std::is_same_v<T, Bf16>) {
      sums.add_on_tensor_cores(lefts[step % Tiles::kStages], rights[step % Tiles::kStages]);
    } else {
      sums.add_in_float32(lefts[step % Tiles::kStages], rights[step % Tiles::kStages]);
    }
  }
  __syncthreads();  // The next tile loads into the same stages.
  if (!has_results) return;

  const int lane = static_cast<int>(threadIdx.x % kWarp);
  PREFOPT_UNROLL
  for (int square = 0; square < Tiles::kDown * Tiles::kAcross; ++square) {
    const int down = square / Tiles::kAcross, across = square % Tiles::kAcross;
    const Floats<8> values = as_neighbours(sums.squares[down][across]);
    const int row = sums.first_row() + down * kSquare + lane / 4 + lane % 2 * 8;
    const int column = sums.first_column() + across * kSquare + lane / 2 % 2 * 8;
    if (row < left.side && column < right.side) {
      write_results(gemm, values, right.side - column,
                    out + row * gemm.out.row_stride + column * gemm.out.column_stride);
    }
  }
}

template <class T>
__device__ T* element_of(const StridedMatrices& matrices, int64_t group, int64_t row, int64_t column) {
  return static_cast<T*>(matrices.data) + group * matrices.group_stride + row * matrices.row_stride +
         column * matrices.column_stride;
}

/// Multiplies groups that divide the rows. A group's first row of tiles has the number `first row / tile rows
/// + group`. That leaves each group enough tiles, and needs no prefix sum.
template <class T, class Tiles, bool kRightAlongDepth>
__global__ void __launch_bounds__(kThreads, Tiles::kBlocks)
    multiply_rows(GroupedGemm gemm, int tiles, int across) {
  const auto first_tile = [&](int group) { return gemm.offsets[group] / Tiles::kRows + group; };
  for (auto tile = static_cast<int>(blockIdx.x); tile < tiles; tile += static_cast<int>(gridDim.x)) {
    const int down = tile / across, column = tile % across * Tiles::kColumns;
    int group = 0;
    for (int end = gemm.groups; end - group > 1;) {
      const int middle = (group + end) / 2;
      if (first_tile(middle) <= down) {
        group = middle;
      } else {
        end = middle;
      }
    }
    const int row = gemm.offsets[group] + (down - first_tile(group)) * Tiles::kRows;
    const int rows = gemm.offsets[group + 1] - row;
    if (rows <= 0 || down < first_tile(0)) continue;
    multiply_tile<Tiles, true, kRightAlongDepth, T>(
        gemm, {element_of<T>(gemm.left, 0, row, 0), gemm.left.row_stride, rows, gemm.depth},
        {element_of<T>(gemm.right, group, 0, column),
         kRightAlongDepth ? gemm.right.column_stride : gemm.right.row_stride, gemm.columns - column,
         gemm.depth},
        element_of<T>(gemm.out, 0, row, column));
  }
}

/// Multiplies groups that divide the depth. Each group has a result of its own.
template <class T, class Tiles>
__global__ void __launch_bounds__(kThreads, Tiles::kBlocks)
    multiply_depths(GroupedGemm gemm, int each, int across) {
  for (auto tile = static_cast<int>(blockIdx.x); tile < each * gemm.groups;
       tile += static_cast<int>(gridDim.x)) {
    const int group = tile / each;
    const int row = tile % each / across * Tiles::kRows, column = tile % across * Tiles::kColumns;
    const int first = gemm.offsets[group], depth = gemm.offsets[group + 1] - first;
    if (depth == 0) continue;
    multiply_tile<Tiles, false, false, T>(
        gemm, {element_of<T>(gemm.left, 0, row, first), gemm.left.column_stride, gemm.rows - row, depth},
        {element_of<T>(gemm.right, 0, first, column), gemm.right.row_stride, gemm.columns - column, depth},
        element_of<float>(gemm.out, group, row, column));
  }
}

template <class T, class Tiles>
void launch_on_rows(void* stream, const GroupedGemm& gemm) {
  const int64_t across = divide_up(gemm.columns, Tiles::kColumns);
  const int64_t tiles = (gemm.rows / Tiles::kRows + gemm.groups) * across;
  launch(gemm.right.row_stride == 1 ? multiply_rows<T, Tiles, true> : multiply_rows<T, Tiles, false>, tiles,
         stream, gemm, tiles, across);
}

template <class T, class Tiles>
void launch_on_depths(void* stream, const GroupedGemm& gemm) {
  const int64_t across = divide_up(gemm.columns, Tiles::kColumns);
  const int64_t each = divide_up(gemm.rows, Tiles::kRows) * across;
  launch(multiply_depths<T, Tiles>, each * gemm.groups, stream, gemm, each, across);
}

}  // namespace

void multiply_grouped_rows(Context context, const GroupedGemm& gemm) {
  if (context.type == Type::fp32) {
    launch_on_rows<float, NarrowTiles>(context.stream, gemm);
  } else if (gemm.columns <= kThin) {
    launch_on_rows<Bf16, NarrowTiles>(context.stream, gemm);
  } else if (gemm.depth <= kThin) {
    launch_on_rows<Bf16, ShallowTiles>(context.stream, gemm);
  } else {
    launch_on_rows<Bf16, LargeTiles>(context.stream, gemm);
  }
}

void multiply_grouped_depths(Context context, const GroupedGemm& gemm) {
  if (context.type == Type::fp32) {
    launch_on_depths<float, NarrowTiles>(context.stream, gemm);
  } else if (gemm.columns <= kThin) {
    launch_on_depths<Bf16, NarrowTiles>(context.stream, gemm);
  } else {
    launch_on_depths<Bf16, LargeTiles>(context.stream, gemm);
  }
}

int compute_capability() {
#ifdef PREFOPT_EMULATE_CUDA
  return emulator::settings().compute_capability;
#else
  int device = 0, major = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  return major;
#endif
}

}  // namespace prefopt::cuda
