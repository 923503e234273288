#pragma once

#include <ATen/ops/empty.h>

#include "base/arithmetic.h"
#include "model/ops/linear/dequantize.h"
#include "support/tensors.h"

namespace prefopt::test {

/// A matrix's values in float64, one at a time.
inline at::Tensor decoded_by_formula(const QuantizedMatrix& matrix) {
  const QuantizedFormat& format = matrix.format;
  const at::Tensor values = at::empty({matrix.rows, matrix.columns}, at::kDouble);
  const auto* codes = matrix.codes.data_ptr<uint8_t>();
  const auto *book = matrix.book.data_ptr<float>(), *scales = matrix.scales.data_ptr<float>();
  for (int64_t at = 0; at < values.numel(); ++at) {
    const int code = format.bits == 8 ? codes[at] : (codes[at / 2] >> (at % 2 == 0 ? 4 : 0)) & 15;
    const int64_t block =
        format.bits == 4 ? at / format.block
                         : at / matrix.columns / format.tile_rows * divide_up(matrix.columns, format.block) +
                               at % matrix.columns / format.block;
    const double scale =
        !format.is_nested
            ? scales[block]
            : double{matrix.scale_codebook.data_ptr<float>()[matrix.scale_codes.data_ptr<uint8_t>()[block]]} *
                      scales[block / 256] +
                  *matrix.offset.data_ptr<float>();
    values.data_ptr<double>()[at] = book[code] * scale;
  }
  return values;
}

/// Random codes, books and scales, with blocks that cross rows, partial tiles, and outputs off their
/// alignment.
inline void check_decoding(ops::Kernels kernels) {
  Draws draws;
  for (const QuantizedFormat& format :
       {QuantizedFormat(), {.block = 32, .is_nested = false}, {8, 16, 5, false}, {8, 7, 2, false}}) {
    for (const auto& [rows, columns, offset] :
         {std::tuple(1, 1, 0), {7, 9, 0}, {11, 64, 0}, {11, 64, 1}, {131, 523, 0}}) {
      const at::Tensor bytes =
          draws({QuantizedMatrix::bytes_for(format, rows, columns)}).mul(1000).to(at::kInt).to(at::kByte);
      const QuantizedMatrix matrix(format, rows, columns, bytes);
      for (const at::Tensor& part : {matrix.book, matrix.scales, matrix.scale_codebook, matrix.offset}) {
        if (part.defined()) part.copy_(draws(part.sizes()));
      }
      const at::Tensor expected = decoded_by_formula(matrix);
      for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
        const at::Tensor room = at::empty({offset + rows * columns + 1}, type).fill_(NAN);
        const at::Tensor out = room.slice(0, offset, -1).view({rows, columns});
        ops::dequantize(kernels, matrix, out);
        CAPTURE(format.bits, format.block, rows, columns, offset, type);
        CHECK(error_of(out, expected) < (type == at::kFloat ? 3e-7 : 0x1p-8));
        CHECK(room[-1].isnan().item<bool>());
      }
    }
  }
}

}  // namespace prefopt::test
