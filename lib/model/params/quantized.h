#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

namespace prefopt {

/// How a frozen parameter is held as codes. A value is its code's entry in a book, times its block's scale.
struct QuantizedFormat {
  /// bitsandbytes quantises the scales in turn, in blocks of this many.
  static constexpr int64_t kNestedBlock = 256;

  /// With 4 bits, a block is consecutive values and may cross rows. With 8, it is a tile.
  int bits = 4;
  int64_t block = 64;     ///< the values of a block, or the columns of a tile
  int64_t tile_rows = 0;  ///< 0 with 4 bits
  bool is_nested = true;  ///< whether the scales are codes too, which is double quantisation
  int64_t matrices = 1;   ///< the parameter is this many matrices of equal rows, each quantised by itself

  bool operator==(const QuantizedFormat&) const = default;
};

/// By parameter. The others are dense.
using QuantizedFormats = std::map<std::string, QuantizedFormat>;

/// One quantised matrix, as views of one run of bytes. Each starts at a multiple of 16 bytes.
struct QuantizedMatrix {
  static int64_t bytes_for(const QuantizedFormat& format, int64_t rows, int64_t columns);
  /// `bytes` must have that size.
  QuantizedMatrix(const QuantizedFormat& its_format, int64_t its_rows, int64_t its_columns,
                  const at::Tensor& bytes);

  QuantizedFormat format;
  int64_t rows;
  int64_t columns;
  at::Tensor book;    ///< float32 [2^bits]
  at::Tensor codes;   ///< bytes; of two codes in one, the high nibble is the first
  at::Tensor scales;  ///< float32: for each block, or if nested for each kNestedBlock blocks
  // If nested, a block's scale is `scale_book[scale_codes[block]] * scales[block / kNestedBlock] + offset`.
  at::Tensor scale_book;   ///< float32 [256]
  at::Tensor scale_codes;  ///< a byte for each block
  at::Tensor offset;       ///< float32 [1]
};

/// The matrices in the bytes of a parameter of that shape.
std::vector<QuantizedMatrix> matrices_in(const QuantizedFormat& format, at::IntArrayRef shape,
                                         const at::Tensor& bytes);
int64_t quantized_bytes(const QuantizedFormat& format, at::IntArrayRef shape);

/// The bytes of float32 values on the CPU in NF4 with double quantisation, with bitsandbytes' codes.
at::Tensor quantize_nf4(const QuantizedFormat& format, const at::Tensor& values);

}  // namespace prefopt
