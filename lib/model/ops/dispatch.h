#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "cuda/kernels.h"
#include "model/device/gpu.h"
#include "model/device/profile.h"
#include "model/ops/kernels.h"

// Functions that every op's plain version and dispatch share.
namespace prefopt::ops {

/// The elements that a plain version takes at a time, so that its temporaries stay small.
inline constexpr int64_t kPlainPiece = 1 << 22;

/// The type to compute in for a tensor: float32 at least, whatever the storage.
inline at::ScalarType wide_type(const at::Tensor& tensor) {
  return c10::promoteTypes(tensor.scalar_type(), at::kFloat);
}
inline at::Tensor widen(const at::Tensor& tensor) { return tensor.to(wide_type(tensor)); }

/// Picks an op's plain, CPU or CUDA version for tensors like `sample`. Only the plain one takes float64.
template <class Function>
Function* choose(Kernels kernels, const at::Tensor& sample, Function* plain, Function* on_cpu,
                 Function* on_cuda) {
  if (kernels == Kernels::cuda) return on_cuda;
  return kernels == Kernels::cpu && sample.scalar_type() != at::kDouble ? on_cpu : plain;
}

inline cuda::Context context_of(const at::Tensor& tensor) {
  return {tensor.scalar_type() == at::kBFloat16 ? cuda::Type::bf16 : cuda::Type::fp32, gpu::current_stream()};
}

/// A tensor's data pointer. Unless `T` is `void`, it is checked against the tensor's type.
template <class T>
T* memory_of(const at::Tensor& tensor) {
  if constexpr (std::is_void_v<T>) {
    return tensor.data_ptr();
  } else {
    return tensor.data_ptr<T>();
  }
}

/// The memory of a matrix whose rows are contiguous, and lie `stride(0)` apart.
template <class T = void>
T* raw_rows(const at::Tensor& matrix) {
  TORCH_CHECK(matrix.dim() == 2 && (matrix.size(1) == 1 || matrix.stride(1) == 1),
              "a fused kernel needs contiguous rows; got strides ", matrix.strides());
  return memory_of<T>(matrix);
}

/// The records whose bytes a tensor holds.
template <class Record>
std::span<Record> records_in(const at::Tensor& bytes) {
  return {static_cast<Record*>(bytes.data_ptr()), bytes.nbytes() / sizeof(Record)};
}

/// A contiguous tensor's memory, and null for an undefined one.
template <class T = void>
T* raw(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  TORCH_CHECK(tensor.is_contiguous(), "a fused kernel needs contiguous tensors; got strides ",
              tensor.strides());
  return memory_of<T>(tensor);
}

}  // namespace prefopt::ops
