#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <atomic>
#include <memory>

#include "base/arithmetic.h"
#include "model/ops/cpu/kernels.h"
#include "model/ops/dispatch.h"

namespace prefopt::ops::cpu {

/// The rows of a float32 tensor, as pointers. A matrix may be some columns of a wider one, and any other
/// tensor is contiguous. An undefined tensor's rows are null.
class Rows {
 public:
  explicit Rows(const at::Tensor& tensor) {
    if (!tensor.defined()) return;
    data_ = tensor.dim() == 2 ? raw_rows<float>(tensor) : raw<float>(tensor);
    stride_ = tensor.dim() == 2 ? tensor.stride(0) : tensor.size(-1);
  }

  float* operator[](int64_t row) const { return data_ + row * stride_; }

 private:
  float* data_ = nullptr;
  int64_t stride_ = 0;
};

/// Adjacent elements of a float32 or bf16 tensor, as floats. For bf16 it is a copy that store() writes back.
class WideRow {
 public:
  explicit WideRow(float* values) : data_(values) {}
  WideRow(Bf16Bits* stored, int64_t size, bool reads)
      : stored_(stored),
        size_(size),
        // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would be filled with zeros first
        copy_(std::make_unique_for_overwrite<float[]>(size)),
        data_(copy_.get()) {
    if (reads) widen_bf16(stored, size, data_);
  }

  [[nodiscard]] float* data() const { return data_; }
  void store() const {
    if (stored_ != nullptr) round_to_bf16(data_, size_, false, stored_);
  }

 private:
  Bf16Bits* stored_ = nullptr;
  int64_t size_ = 0;
  std::unique_ptr<float[]> copy_;  // NOLINT(modernize-avoid-c-arrays)
  float* data_;
};

/// The rows of a float32 or bf16 matrix, which may be a column slice. An undefined tensor's rows are null.
class WideRows {
 public:
  /// With a `width`, each stored row counts as several of that width, such as its heads.
  explicit WideRows(const at::Tensor& matrix, int64_t width = 0) {
    if (!matrix.defined()) return;
    is_bf16_ = matrix.scalar_type() == at::kBFloat16;
    data_ = is_bf16_ ? raw_rows(matrix) : raw_rows<float>(matrix);
    stride_ = matrix.stride(0);
    width_ = width > 0 ? width : matrix.size(1);
    parts_ = width > 0 ? matrix.size(1) / width : 1;
  }

  [[nodiscard]] WideRow read(int64_t row) const { return open(row, true); }
  /// A row that is about to be overwritten, and so is not read.
  [[nodiscard]] WideRow blank(int64_t row) const { return open(row, false); }

 private:
  [[nodiscard]] WideRow open(int64_t row, bool reads) const {
    const int64_t first = row / parts_ * stride_ + row % parts_ * width_;
    return is_bf16_ ? WideRow(static_cast<Bf16Bits*>(data_) + first, width_, reads)
                    : WideRow(static_cast<float*>(data_) + first);
  }

  void* data_ = nullptr;
  bool is_bf16_ = false;
  int64_t stride_ = 0;
  int64_t width_ = 0;
  int64_t parts_ = 1;
};

/// Calls `body` with each index below `count`, on ATen's threads. One call touches `cost` elements.
template <class Body>
void for_each(int64_t count, int64_t cost, const Body& body) {
  constexpr int64_t kGrainSize = 16384;
  at::parallel_for(0, count, std::max<int64_t>(kGrainSize / cost, 1), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(index);
  });
}

/// A parallel loop with dynamic scheduling, for calls of unequal cost. The most expensive should come first.
template <class Body>
void for_each_dynamic(int64_t count, const Body& body) {
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, count, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t index = next++; index < count; index = next++) body(index);
  });
}

/// The elements in one task on a flat buffer. It is fixed, so that sums do not depend on the thread count.
inline constexpr int64_t kBlock = 1 << 16;

/// Calls `body` in parallel with the start and the size of each kBlock elements of a flat buffer.
template <class Body>
void for_blocks(int64_t size, const Body& body) {
  for_each(divide_up(size, kBlock), kBlock,
           [&](int64_t block) { body(block * kBlock, std::min(kBlock, size - block * kBlock)); });
}

}  // namespace prefopt::ops::cpu
