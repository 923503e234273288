#pragma once

#include <cstdint>

namespace prefopt::ops {

/// A QuantizedMatrix on raw pointers, for the CPU's and the GPU's kernels.
struct QuantizedCodes {
  int64_t rows;
  int64_t columns;
  int64_t block;
  int64_t tile_rows;  ///< 0 for codes of 4 bits
  int64_t nested_block;
  const float* book;
  const uint8_t* codes;
  const float* scales;
  const float* scale_codebook;  ///< null, like the next two, unless the scales are nested
  const uint8_t* scale_codes;
  const float* offset;
};

}  // namespace prefopt::ops
