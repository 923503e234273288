#include "model/params/quantized.h"

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/bucketize.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/arithmetic.h"

namespace prefopt {
namespace {

/// The bytes of each part of a QuantizedMatrix, in the order of its members.
std::array<int64_t, 6> part_bytes(const QuantizedFormat& format, int64_t rows, int64_t columns) {
  constexpr int64_t kFloat = sizeof(float);
  const int64_t blocks = format.bits == 4
                             ? divide_up(rows * columns, format.block)
                             : divide_up(rows, format.tile_rows) * divide_up(columns, format.block);
  const int64_t nested = format.is_nested ? 1 : 0;
  return {kFloat << format.bits,
          divide_up(rows * columns * format.bits, 8),
          kFloat * (format.is_nested ? divide_up(blocks, QuantizedFormat::kNestedBlock) : blocks),
          nested * kFloat * 256,
          nested * blocks,
          nested * kFloat};
}

constexpr int64_t kPartAlignment = 16;

int64_t columns_of_each(const QuantizedFormat& format, at::IntArrayRef shape) {
  return shape.end()[format.is_transposed ? -2 : -1];
}

int64_t rows_of_each(const QuantizedFormat& format, at::IntArrayRef shape) {
  return c10::multiply_integers(shape) / columns_of_each(format, shape) / format.matrices;
}

/// Quantiles of the normal distribution, from the QLoRA paper.
constexpr std::array<float, 16> kNf4{-1.0F,
                                     -0.6961928009986877F,
                                     -0.5250730514526367F,
                                     -0.39491748809814453F,
                                     -0.28444138169288635F,
                                     -0.18477343022823334F,
                                     -0.09105003625154495F,
                                     0.0F,
                                     0.07958029955625534F,
                                     0.16093020141124725F,
                                     0.24611230194568634F,
                                     0.33791524171829224F,
                                     0.44070982933044434F,
                                     0.5626170039176941F,
                                     0.7229568362236023F,
                                     1.0F};
constexpr int kNf4Block = 64;
constexpr float kLeastScale = 1.2e-38F;

at::Tensor midpoints(const at::Tensor& ends) { return ends.slice(0, 0, -1).add(ends.slice(0, 1)).div(2); }

/// Returns bitsandbytes' dynamic codebook. It holds 0, 1, and for each `i` from 0 to 6, plus and minus 10^(i
/// - 6) times the midpoints of 2^i equal parts of [0.1, 1].
at::Tensor dynamic_codebook() {
  std::vector<at::Tensor> parts{at::tensor({0.0F, 1.0F})};
  for (int exponent = 0; exponent <= 6; ++exponent) {
    const at::Tensor part =
        midpoints(at::linspace(0.1, 1, (1 << exponent) + 1)).mul(std::pow(10.0, exponent - 6));
    parts.insert(parts.end(), {part, part.neg()});
  }
  return std::get<0>(at::cat(parts).sort());
}

/// Writes the codes of one block, and returns its largest magnitude. A tie takes the lower code.
float quantize_block(const float* values, int64_t count, uint8_t* codes) {
  std::array<float, kNf4Block> scaled{};
  std::copy_n(values, count, scaled.begin());
  float largest = 0;
  for (const float value : scaled) largest = std::max(largest, std::abs(value));
  const float inverse = 1 / std::max(largest, kLeastScale);
  for (float& value : scaled) value *= inverse;
  std::array<int32_t, kNf4Block> below{};
  for (size_t code = 1; code < kNf4.size(); ++code) {
    const float bound = (kNf4[code - 1] + kNf4[code]) / 2;
    for (size_t index = 0; index < below.size(); ++index) below[index] += scaled[index] > bound ? 1 : 0;
  }
  for (int64_t index = 0; index < count; index += 2)
    codes[index / 2] = static_cast<uint8_t>(below[index] << 4 | below[index + 1]);
  return largest;
}

void quantize_matrix(const float* values, const QuantizedMatrix& into) {
  const int64_t size = into.rows * into.columns;
  const at::Tensor largest = at::zeros({into.scale_codes.numel()});
  auto* const codes = into.codes.data_ptr<uint8_t>();
  auto* const magnitudes = largest.data_ptr<float>();
  at::parallel_for(0, largest.numel(), 256, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * kNf4Block;
      magnitudes[block] =
          quantize_block(values + first, std::min<int64_t>(kNf4Block, size - first), codes + first / 2);
    }
  });
  into.book.copy_(at::tensor(at::ArrayRef(kNf4)));

  // The mean is summed in order and in float64, so that no thread count changes a code.
  static const at::Tensor book = dynamic_codebook();
  into.scale_codebook.copy_(book);
  into.offset.fill_(std::accumulate(magnitudes, magnitudes + largest.numel(), 0.0) /
                    static_cast<double>(largest.numel()));
  const int64_t padding = into.scales.numel() * QuantizedFormat::kNestedBlock - largest.numel();
  const at::Tensor rest =
      at::constant_pad_nd(largest.sub(into.offset), {0, padding}).view({into.scales.numel(), -1});
  into.scales.copy_(rest.abs().amax(1));
  rest.mul_(into.scales.clamp_min(kLeastScale).reciprocal_().unsqueeze(1));
  into.scale_codes.copy_(at::bucketize(rest.view(-1).narrow(0, 0, largest.numel()), midpoints(book)));
}

}  // namespace

int64_t QuantizedMatrix::bytes_for(const QuantizedFormat& format, int64_t rows, int64_t columns) {
  int64_t bytes = 0;
  for (const int64_t part : part_bytes(format, rows, columns)) bytes += round_up(part, kPartAlignment);
  return bytes;
}

QuantizedMatrix::QuantizedMatrix(const QuantizedFormat& its_format, int64_t its_rows, int64_t its_columns,
                                 const at::Tensor& bytes)
    : format(its_format), rows(its_rows), columns(its_columns) {
  const std::array parts{&book, &codes, &scales, &scale_codebook, &scale_codes, &offset};
  for (int64_t index = 0, begin = 0; const int64_t size : part_bytes(format, rows, columns)) {
    at::Tensor* const part = parts[index++];
    if (size > 0)
      *part =
          bytes.narrow(0, begin, size).view(part == &codes || part == &scale_codes ? at::kByte : at::kFloat);
    begin += round_up(size, kPartAlignment);
  }
}

int64_t quantized_bytes(const QuantizedFormat& format, at::IntArrayRef shape) {
  return format.matrices *
         QuantizedMatrix::bytes_for(format, rows_of_each(format, shape), columns_of_each(format, shape));
}

std::vector<QuantizedMatrix> matrices_in(const QuantizedFormat& format, at::IntArrayRef shape,
                                         const at::Tensor& bytes) {
  std::vector<QuantizedMatrix> matrices;
  for (const at::Tensor& own : bytes.narrow(0, 0, quantized_bytes(format, shape)).chunk(format.matrices))
    matrices.emplace_back(format, rows_of_each(format, shape), columns_of_each(format, shape), own);
  return matrices;
}

at::Tensor quantize_nf4(const QuantizedFormat& format, const at::Tensor& values) {
  TORCH_CHECK((format == QuantizedFormat{.matrices = format.matrices, .is_transposed = format.is_transposed}),
              "only NF4 with double quantisation is made");
  at::Tensor bytes = at::zeros({quantized_bytes(format, values.sizes())}, at::kByte);
  const at::Tensor parts = format.is_transposed ? values.mT() : values.view({format.matrices, -1});
  for (int64_t index = 0; const QuantizedMatrix& matrix : matrices_in(format, values.sizes(), bytes))
    quantize_matrix(parts[index++].contiguous().data_ptr<float>(), matrix);
  return bytes;
}

at::Tensor pack_mxfp4(at::IntArrayRef shape, const at::Tensor& codes, const at::Tensor& exponents) {
  const QuantizedFormat format = mxfp4_format(shape[0]);
  const at::Tensor magnitudes = at::tensor({0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F});
  // A byte is float32's exponent. The bits are set directly, since a thread may flush the least power to
  // zero.
  const at::Tensor powers = at::arange(256, at::kInt).mul_(1 << 23).clamp_(1 << 22, 254 << 23);
  at::Tensor bytes = at::zeros({quantized_bytes(format, shape)}, at::kByte);
  for (int64_t index = 0; const QuantizedMatrix& matrix : matrices_in(format, shape, bytes)) {
    matrix.book.copy_(at::cat({magnitudes, magnitudes.neg()}));
    matrix.codes.copy_(codes.view({shape[0], -1})[index]);
    matrix.scales.fill_(1);
    matrix.scale_codebook.view(at::kInt).copy_(powers);
    matrix.scale_codes.copy_(exponents.view({shape[0], -1})[index++]);
  }
  return bytes;
}

}  // namespace prefopt
