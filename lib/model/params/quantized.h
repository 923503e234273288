#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <map>
#include <string>

namespace prefopt {

/// The format of a quantised parameter. A value is its code's entry in a codebook, times its block's scale.
struct QuantizedFormat {
  /// The block size in which bitsandbytes quantises the scales themselves.
  static constexpr int64_t kNestedBlock = 256;

  /// With 4 bits, a block is consecutive values and may cross rows. With 8, it is a tile.
  int bits = 4;
  int64_t block = 64;          ///< the values of a block, or the columns of a tile
  int64_t tile_rows = 0;       ///< 0 with 4 bits
  bool is_nested = true;       ///< whether the scales are codes too, which is double quantisation
  int64_t matrices = 1;        ///< the number of equal matrices in the parameter, each quantised separately
  bool is_transposed = false;  ///< whether the parameter's shape has each matrix transposed

  /// Whether this is MXFP4, the only format that has blocks of 32 in transposed matrices.
  [[nodiscard]] bool is_mxfp4() const { return is_transposed && block == 32; }
  /// The experts that a GPU decodes at a time. gpt-oss is made for small cards, so it takes a quarter.
  [[nodiscard]] int64_t decoded_at_once(int64_t experts) const {
    return is_mxfp4() ? (experts + 3) / 4 : experts;
  }

  bool operator==(const QuantizedFormat&) const = default;
};

/// The format of gpt-oss's experts. MXFP4 has a byte for each 32 values that stands for a power of two, which
/// is a nested scale whose outer scales are all 1.
inline QuantizedFormat mxfp4_format(int64_t experts) {
  return {.block = 32, .matrices = experts, .is_transposed = true};
}

/// The formats of the quantised parameters, by name. All other parameters are dense.
using QuantizedFormats = std::map<std::string, QuantizedFormat>;

inline bool is_in_mxfp4(const QuantizedFormats& formats, const std::string& name) {
  return formats.contains(name) && formats.at(name).is_mxfp4();
}

inline bool has_mxfp4(const QuantizedFormats& formats) {
  return std::ranges::any_of(formats, [](const auto& entry) { return entry.second.is_mxfp4(); });
}

/// One quantised matrix, as views of one run of bytes. Each view starts at a multiple of 16 bytes.
struct QuantizedMatrix {
  static int64_t bytes_for(const QuantizedFormat& format, int64_t rows, int64_t columns);
  /// `bytes` must have that size.
  QuantizedMatrix(const QuantizedFormat& its_format, int64_t its_rows, int64_t its_columns,
                  const at::Tensor& bytes);

  QuantizedFormat format;
  int64_t rows;
  int64_t columns;
  at::Tensor book;    ///< the codebook, float32 [2^bits]
  at::Tensor codes;   ///< bytes; with 4 bits, the high nibble is the first code
  at::Tensor scales;  ///< float32: for each block, or if nested for each kNestedBlock blocks
  // If nested, a block's scale is `scale_codebook[scale_codes[block]] * scales[block / kNestedBlock] +
  // offset`.
  at::Tensor scale_codebook;  ///< float32 [256]
  at::Tensor scale_codes;     ///< a byte for each block
  at::Tensor offset;          ///< float32 [1]
};

/// Returns views of the matrices in a quantised parameter's bytes.
std::vector<QuantizedMatrix> matrices_in(const QuantizedFormat& format, at::IntArrayRef shape,
                                         const at::Tensor& bytes);
int64_t quantized_bytes(const QuantizedFormat& format, at::IntArrayRef shape);

/// Quantises float32 CPU values to NF4 with double quantisation, and returns bitsandbytes' codes as bytes.
at::Tensor quantize_nf4(const QuantizedFormat& format, const at::Tensor& values);
/// Returns the bytes of a parameter in MXFP4. `codes` has two values in each byte, the first in the high
/// nibble. `exponents` has a byte for each block.
at::Tensor pack_mxfp4(at::IntArrayRef shape, const at::Tensor& codes, const at::Tensor& exponents);

}  // namespace prefopt
