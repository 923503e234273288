// A product of small matrices that are already in cache, where a library's packing would cost more than it
// saves. Highway includes this once for each instruction set, hence the guard's form.
#if defined(PREFOPT_OPS_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PREFOPT_OPS_CPU_PRODUCT_INL_H
#undef PREFOPT_OPS_CPU_PRODUCT_INL_H
#else
#define PREFOPT_OPS_CPU_PRODUCT_INL_H
#endif

#include <array>

#include "model/ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace prefopt::ops::cpu::HWY_NAMESPACE {

/// The operands of `out = a @ b` or `out += a @ b`. `b` and `out` are dense, and `columns` is a multiple of
/// two vectors' lanes.
struct Product {
  float* out;
  const float* a;
  int64_t a_row_stride;
  int64_t a_column_stride;
  const float* b;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  bool accumulate;
};

/// Computes one tile of a product in registers: `kRows` rows by two vectors.
template <int kRows>
HWY_INLINE void multiply_tile(const Product& product, int64_t first_row, int64_t first_column) {
  const size_t lanes = hn::Lanes(Tag());
  const int64_t columns = product.columns;
  float* const out = product.out + first_row * columns + first_column;
  const float* a = product.a + first_row * product.a_row_stride;
  const float* b = product.b + first_column;
  std::array<Vector, kRows> left;
  std::array<Vector, kRows> right;
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) left[row] = right[row] = all(0);
  for (int64_t step = 0; step < product.depth; ++step, a += product.a_column_stride, b += columns) {
    const Vector b_left = hn::LoadU(Tag(), b);
    const Vector b_right = hn::LoadU(Tag(), b + lanes);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vector factor = all(a[row * product.a_row_stride]);
      left[row] = hn::MulAdd(factor, b_left, left[row]);
      right[row] = hn::MulAdd(factor, b_right, right[row]);
    }
  }
  const auto put = [&](Vector sum, float* to) HWY_ATTR {
    hn::StoreU(product.accumulate ? hn::Add(sum, hn::LoadU(Tag(), to)) : sum, Tag(), to);
  };
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    put(left[row], out + row * columns);
    put(right[row], out + row * columns + lanes);
  }
}

/// Computes a product from `row` on, in tiles of `kRows` rows and then fewer. Six fill AVX2's registers.
template <int kRows = 6>
HWY_NOINLINE void multiply(const Product product, int64_t row = 0) {
  const auto tile_columns = static_cast<int64_t>(2 * hn::Lanes(Tag()));
  for (; row + kRows <= product.rows; row += kRows) {
    for (int64_t column = 0; column < product.columns; column += tile_columns)
      multiply_tile<kRows>(product, row, column);
  }
  if constexpr (kRows > 1) {
    if (row < product.rows) multiply<kRows - 1>(product, row);
  }
}

}  // namespace prefopt::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
