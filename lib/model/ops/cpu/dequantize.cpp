#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.h"
#include "model/ops/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/ops/cpu/dequantize.cpp"
#include <hwy/foreach_target.h>
#include "model/ops/cpu/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

/// Decodes `count` codes of 4 bits from a byte's start on, all under one scale.
HWY_INLINE void decode_nibbles(const uint8_t* codes, int64_t count, const float* book, float scale,
                               float* out) {
  int64_t done = 0;
#if HWY_MAX_BYTES >= 32 && !HWY_HAVE_SCALABLE
  // The book fills two vectors of eight, and a word of codes picks eight of its entries at once.
  const hn::FixedTag<float, 8> eight;
  const hn::RebindToUnsigned<decltype(eight)> words;
  static constexpr std::array<uint32_t, 8> kShifts{4, 0, 12, 8, 20, 16, 28, 24};
  const auto shifts = hn::LoadU(words, kShifts.data());
  const auto low = hn::Mul(hn::LoadU(eight, book), hn::Set(eight, scale));
  const auto high = hn::Mul(hn::LoadU(eight, book + 8), hn::Set(eight, scale));
  for (; done + 8 <= count; done += 8) {
    uint32_t word = 0;
    std::memcpy(&word, codes + done / 2, sizeof word);
    const auto picks = hn::And(hn::Shr(hn::Set(words, word), shifts), hn::Set(words, 15));
    hn::StoreU(hn::TwoTablesLookupLanes(eight, low, high, hn::IndicesFromVec(eight, picks)), eight,
               out + done);
  }
#endif
  for (; done < count; ++done)
    out[done] = book[done % 2 == 0 ? codes[done / 2] >> 4 : codes[done / 2] & 15] * scale;
}

void decode_blocks(const QuantizedCodes& matrix, int64_t begin, int64_t size, float* out) {
  for (int64_t done = 0, block = begin / matrix.block; done < size; done += matrix.block, ++block) {
    const float scale = matrix.scale_codes == nullptr ? matrix.scales[block]
                                                      : matrix.scale_codebook[matrix.scale_codes[block]] *
                                                                matrix.scales[block / matrix.nested_block] +
                                                            *matrix.offset;
    decode_nibbles(matrix.codes + (begin + done) / 2, std::min(matrix.block, size - done), matrix.book, scale,
                   out + done);
  }
}

void decode_tiles(const QuantizedCodes& matrix, int64_t begin, int64_t size, float* out) {
  const int64_t across = divide_up(matrix.columns, matrix.block);
  const hn::RebindToSigned<Tag> indices;
  const hn::Rebind<uint8_t, Tag> bytes;
  for (int64_t done = 0; done < size;) {
    const int64_t row = (begin + done) / matrix.columns, column = (begin + done) % matrix.columns;
    const int64_t count =
        std::min({size - done, matrix.columns - column, matrix.block - column % matrix.block});
    const Vector scale = all(matrix.scales[row / matrix.tile_rows * across + column / matrix.block]);
    for_lanes(count, [&](auto lanes) HWY_ATTR {
      const auto codes = hn::LoadN(bytes, matrix.codes + begin + done + lanes.at, count - lanes.at);
      lanes.store(hn::Mul(hn::GatherIndex(Tag(), matrix.book, hn::PromoteTo(indices, codes)), scale),
                  out + done);
    });
    done += count;
  }
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace prefopt::ops::cpu {

HWY_EXPORT(decode_blocks);
HWY_EXPORT(decode_tiles);

void dequantize(const QuantizedCodes& matrix, int64_t begin, int64_t size, float* out) {
  (matrix.tile_rows == 0 ? HWY_DYNAMIC_POINTER(decode_blocks) : HWY_DYNAMIC_POINTER(decode_tiles))(
      matrix, begin, size, out);
}

}  // namespace prefopt::ops::cpu
#endif
