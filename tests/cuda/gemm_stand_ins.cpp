// CPU stand-ins for the GEMM operators that only a GPU runs. They refuse what the real ones refuse, and fill
// with NaN what those leave unwritten.

#include <ATen/TensorOperators.h>
#include <torch/library.h>

#include "cuda/emulator.h"

namespace prefopt::test {
namespace {

using at::Tensor;

/// `addmm` and `baddbmm` with an `out_dtype`.
template <int64_t kDimensions>
Tensor& add_products(const Tensor& self, const Tensor& left, const Tensor& right, at::ScalarType out_type,
                     const at::Scalar& beta, const at::Scalar& alpha, Tensor& out) {
  TORCH_CHECK(left.dim() == kDimensions && right.dim() == kDimensions && left.size(-1) == right.size(-2));
  TORCH_CHECK(left.scalar_type() == at::kBFloat16 && right.scalar_type() == at::kBFloat16,
              "the factors must be bf16");
  TORCH_CHECK(out_type == at::kFloat && out.scalar_type() == out_type && self.scalar_type() == out_type,
              "the sums must be float32");
  const Tensor product = left.to(at::kDouble).matmul(right.to(at::kDouble)) * alpha;
  TORCH_CHECK(self.sizes() == product.sizes() && out.sizes() == product.sizes());
  // cuBLAS would otherwise work on a copy, which costs a pass over the gradient.
  TORCH_CHECK(out.is_same(self) && (out.stride(-1) == 1 || out.size(-1) == 1),
              "the sums must be added in place, by rows");
  out.copy_(beta.toDouble() == 0 ? product : product + self * beta);
  return out;
}

void check_grouped_factor(const Tensor& factor) {
  const int64_t stride = factor.stride(-1) == 1 ? factor.stride(-2) : factor.stride(-1);
  TORCH_CHECK(factor.scalar_type() == at::kBFloat16, "on other types the real operator waits for the device");
  TORCH_CHECK(factor.stride(-1) == 1 || factor.stride(-2) == 1, "a factor needs dense rows or columns");
  TORCH_CHECK(stride % 8 == 0 && (factor.dim() == 2 || factor.stride(0) % 8 == 0),
              "strides must be multiples of 16 bytes");
  TORCH_CHECK(reinterpret_cast<uintptr_t>(factor.data_ptr()) % 16 == 0,
              "a factor must be aligned to 16 bytes");
}

Tensor grouped_mm(const Tensor& rows, const Tensor& matrices, const std::optional<Tensor>& offsets,
                  const std::optional<Tensor>& bias, std::optional<at::ScalarType> out_type) {
  const int capability = emulator::settings().compute_capability;
  TORCH_CHECK(capability == 9 || capability == 10, "on this GPU the real operator waits for the device");
  TORCH_CHECK(rows.dim() == 2 && matrices.dim() == 3 && rows.size(1) == matrices.size(1) && !bias &&
              !out_type);
  const Tensor ends = offsets.value_or(Tensor());
  TORCH_CHECK(ends.defined() && ends.scalar_type() == at::kInt && ends.is_contiguous() &&
              ends.numel() == matrices.size(0) && ends.numel() < 1024);
  check_grouped_factor(rows);
  check_grouped_factor(matrices);
  // The real result has padded rows unless its width is a multiple of 8.
  TORCH_CHECK(matrices.size(2) % 8 == 0, "the result would not be contiguous");
  Tensor out = rows.new_full({rows.size(0), matrices.size(2)}, NAN);
  for (int64_t group = 0, begin = 0; group < ends.numel(); ++group) {
    const int64_t end = ends.data_ptr<int>()[group];
    TORCH_CHECK(begin <= end && end <= rows.size(0));
    out.slice(0, begin, end)
        .copy_(rows.slice(0, begin, end).to(at::kDouble).mm(matrices[group].to(at::kDouble)));
    begin = end;
  }
  return out;
}

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("addmm.dtype_out", add_products<2>);
  library.impl("baddbmm.dtype_out", add_products<3>);
  library.impl("_grouped_mm", grouped_mm);
}

}  // namespace
}  // namespace prefopt::test
