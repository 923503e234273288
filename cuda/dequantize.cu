#include "cuda/lanes.cuh"

namespace prefopt::cuda {
namespace {

/// The scale of the value at a flat place.
__device__ float scale_at(const ops::QuantizedCodes& matrix, int64_t place) {
  if (matrix.tile_rows > 0) {
    const int64_t across = (matrix.columns + matrix.block - 1) / matrix.block;
    return matrix
        .scales[place / matrix.columns / matrix.tile_rows * across + place % matrix.columns / matrix.block];
  }
  const int64_t block = place / matrix.block;
  if (matrix.scale_codes == nullptr) return matrix.scales[block];
  return matrix.scale_codebook[matrix.scale_codes[block]] * matrix.scales[block / matrix.nested_block] +
         *matrix.offset;
}

/// Extracts the code at `index` from the byte that holds it.
template <int kBits>
__device__ uint32_t code_in(uint32_t byte, int64_t index) {
  return kBits == 8 ? byte & 255 : (index % 2 == 0 ? byte >> 4 : byte) & 15;
}

/// Decodes 16 bytes of codes at a time in each thread where they share a scale, and the rest one by one.
template <class T, int kBits>
__device__ void decode_matrix(ThreadGroup grid, const ops::QuantizedCodes& matrix, Floats<1 << kBits>& book,
                              T* out) {
  constexpr int kValues = kPackBytes * 8 / kBits;
  const int64_t size = matrix.rows * matrix.columns;
  const bool packable =
      aligned(out) && matrix.block % kValues == 0 && (kBits == 4 || matrix.columns % kValues == 0);
  const int64_t packs = packable ? size / kValues : 0;
  for (int64_t pack = grid.rank; pack < packs; pack += grid.size) {
    const uint4 loaded = reinterpret_cast<const uint4*>(matrix.codes)[pack];
    Array<uint32_t, 4> words{{loaded.x, loaded.y, loaded.z, loaded.w}};
    const float scale = scale_at(matrix, pack * kValues);
    PREFOPT_UNROLL
    for (int first = 0; first < kValues; first += kPack<T>) {
      Floats<kPack<T>> values;
      PREFOPT_UNROLL
      for (int i = 0; i < kPack<T>; ++i) {
        const int byte = (first + i) * kBits / 8;
        values[i] = book[static_cast<int>(code_in<kBits>(words[byte / 4] >> (8 * (byte % 4)), i))] * scale;
      }
      Lanes<kPack<T>>{pack * kValues + first}.store(values, out);
    }
  }
  for (int64_t place = packs * kValues + grid.rank; place < size; place += grid.size)
    out[place] =
        static_cast<T>(book[static_cast<int>(code_in<kBits>(matrix.codes[place * kBits / 8], place))] *
                       scale_at(matrix, place));
}

/// Returns the matrix that is stored `bytes` after `matrix`.
__device__ ops::QuantizedCodes moved_by(ops::QuantizedCodes matrix, int64_t bytes) {
  const int64_t floats = bytes / static_cast<int64_t>(sizeof(float));
  matrix.book += floats;
  matrix.codes += bytes;
  matrix.scales += floats;
  if (matrix.scale_codes == nullptr) return matrix;
  matrix.scale_codebook += floats;
  matrix.scale_codes += bytes;
  matrix.offset += floats;
  return matrix;
}

/// Decodes a run of matrices, with `each` blocks for one matrix.
template <class T, int kBits>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    decode(ops::QuantizedCodes first, MatrixRun run, uint32_t each, T* out) {
  __shared__ Floats<1 << kBits> book;
  for (uint32_t task = blockIdx.x; task < run.count * each; task += gridDim.x) {
    const int64_t number = task / each, group = number / run.per_group;
    if (run.offsets != nullptr && run.offsets[group] == run.offsets[group + 1]) continue;
    const ops::QuantizedCodes matrix = moved_by(first, number * run.byte_stride);
    __syncthreads();
    if (threadIdx.x < 1 << kBits) book[static_cast<int>(threadIdx.x)] = matrix.book[threadIdx.x];
    __syncthreads();
    decode_matrix<T, kBits>({int64_t{task % each} * kThreads + threadIdx.x, int64_t{each} * kThreads}, matrix,
                            book, out + number * matrix.rows * matrix.columns);
  }
}

}  // namespace

void dequantize(Context context, ops::QuantizedCodes first, MatrixRun run, void* out) {
  if (!aligned(first.codes, first.codes + run.byte_stride))
    throw std::logic_error("quantised codes must be aligned");
  const int64_t each = divide_up(first.rows * first.columns, 8 * kBlockElements);
  if (first.tile_rows == 0) {
    launch(context, decode<float, 4>, decode<Bf16, 4>, run.count * each, first, run, each, out);
  } else {
    launch(context, decode<float, 8>, decode<Bf16, 8>, run.count * each, first, run, each, out);
  }
}

}  // namespace prefopt::cuda
