#include "model/ops/linear/dequantize.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"

namespace prefopt::ops {
namespace {

at::Tensor look_up(const at::Tensor& book, const at::Tensor& codes) {
  return book.index_select(0, codes.to(at::kInt));
}

/// Repeats each entry `times` times along `dimension`, and keeps the first `size` entries.
at::Tensor repeated(const at::Tensor& scales, int64_t times, int64_t dimension, int64_t size) {
  return scales.repeat_interleave(times, dimension).narrow(dimension, 0, size);
}

void plain_dequantize(const QuantizedMatrix& matrix, const at::Tensor& out) {
  const QuantizedFormat& format = matrix.format;
  if (format.bits == 8) {
    const at::Tensor tiles = matrix.scales.view({divide_up(matrix.rows, format.tile_rows), -1});
    out.copy_(look_up(matrix.book, matrix.codes)
                  .view_as(out)
                  .mul_(repeated(repeated(tiles, format.tile_rows, 0, matrix.rows), format.block, 1,
                                 matrix.columns)));
    return;
  }
  at::Tensor scales = matrix.scales;
  if (format.is_nested) {
    scales = look_up(matrix.scale_codebook, matrix.scale_codes)
                 .mul_(repeated(scales, QuantizedFormat::kNestedBlock, 0, matrix.scale_codes.numel()))
                 .add_(matrix.offset);
  }
  const at::Tensor nibbles =
      at::stack({matrix.codes.bitwise_right_shift(4), matrix.codes.bitwise_and(15)}, 1);
  out.view(-1).copy_(look_up(matrix.book, nibbles.view(-1).narrow(0, 0, out.numel()))
                         .mul_(repeated(scales, format.block, 0, out.numel())));
}

QuantizedCodes codes_of(const QuantizedMatrix& matrix) {
  return {matrix.rows,
          matrix.columns,
          matrix.format.block,
          matrix.format.tile_rows,
          QuantizedFormat::kNestedBlock,
          raw<float>(matrix.book),
          raw<uint8_t>(matrix.codes),
          raw<float>(matrix.scales),
          raw<float>(matrix.scale_codebook),
          raw<uint8_t>(matrix.scale_codes),
          raw<float>(matrix.offset)};
}

void cpu_dequantize(const QuantizedMatrix& matrix, const at::Tensor& out) {
  const QuantizedCodes codes = codes_of(matrix);
  cpu::for_blocks(out.numel(), [&](int64_t begin, int64_t size) {
    const cpu::WideRow values = cpu::WideRows(out.view({1, -1}).narrow(1, begin, size)).blank(0);
    cpu::dequantize(codes, begin, size, values.data());
    values.store();
  });
}

void cuda_dequantize(const QuantizedMatrix& matrix, const at::Tensor& out) {
  cuda::dequantize(context_of(out), codes_of(matrix), {}, raw(out));
}

}  // namespace

void dequantize(Kernels kernels, const QuantizedMatrix& matrix, const at::Tensor& out) {
  const TimedOp timed("dequantising");
  choose(kernels, out, plain_dequantize, cpu_dequantize, cuda_dequantize)(matrix, out);
}

void decode_parameter(const QuantizedFormat& format, const at::Tensor& bytes, const at::Tensor& into) {
  const at::Tensor parts = into.view({format.matrices, -1});
  for (int64_t index = 0; const QuantizedMatrix& matrix : matrices_in(format, into.sizes(), bytes)) {
    const at::Tensor values = at::empty({matrix.rows, matrix.columns});
    dequantize(Kernels::cpu, matrix, values);
    const at::Tensor stored = format.is_transposed ? values.t() : values;
    parts[index++].view_as(stored).copy_(stored);
  }
}

int64_t rows_in(std::span<const WeightPart> parts) {
  int64_t rows = 0;
  for (const WeightPart& part : parts) {
    const auto* matrix = std::get_if<QuantizedMatrix>(&part);
    rows += matrix != nullptr ? matrix->rows : std::get<at::Tensor>(part).size(0);
  }
  return rows;
}

at::Tensor decode_weight(Kernels kernels, std::span<const WeightPart> parts, const at::Tensor& like) {
  const auto* first = std::get_if<QuantizedMatrix>(parts.data());
  at::Tensor whole = like.new_empty(
      {rows_in(parts), first != nullptr ? first->columns : std::get<at::Tensor>(parts[0]).size(1)});
  for (int64_t row = 0; const WeightPart& part : parts) {
    const at::Tensor rows = whole.narrow(0, row, rows_in({&part, 1}));
    if (const auto* matrix = std::get_if<QuantizedMatrix>(&part)) {
      dequantize(kernels, *matrix, rows);
    } else {
      rows.copy_(std::get<at::Tensor>(part));
    }
    row += rows.size(0);
  }
  return whole;
}

at::Tensor decode_experts(std::span<const WeightPart> parts, const at::Tensor& first_rows,
                          const at::Tensor& like) {
  const TimedOp timed("dequantising");
  const auto& first = std::get<QuantizedMatrix>(parts.front());
  const int64_t count = std::ssize(parts), experts = first_rows.size(0) - 1;
  const int64_t stride = QuantizedMatrix::bytes_for(first.format, first.rows, first.columns);
  TORCH_CHECK(raw<uint8_t>(std::get<QuantizedMatrix>(parts.back()).codes) ==
                  raw<uint8_t>(first.codes) + (count - 1) * stride,
              "the matrices of experts must follow each other");
  at::Tensor whole = like.new_empty({experts, count / experts * first.rows, first.columns});
  cuda::dequantize(context_of(whole), codes_of(first), {count, stride, raw<int>(first_rows), count / experts},
                   raw(whole));
  return whole;
}

}  // namespace prefopt::ops
