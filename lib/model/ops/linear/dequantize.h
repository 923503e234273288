#pragma once

#include <span>
#include <variant>

#include "model/ops/kernels.h"
#include "model/params/quantized.h"

namespace prefopt::ops {

/// Decodes a matrix in float32, and stores it in the contiguous `out`, which may be bf16.
void dequantize(Kernels kernels, const QuantizedMatrix& matrix, const at::Tensor& out);

/// Decodes the bytes of a whole parameter on the CPU. `into` is contiguous, and has the parameter's shape.
void decode_parameter(const QuantizedFormat& format, const at::Tensor& bytes, const at::Tensor& into);

/// A range of rows of a weight that is quantised in whole or in part.
using WeightPart = std::variant<at::Tensor, QuantizedMatrix>;

int64_t rows_in(std::span<const WeightPart> parts);
/// Decodes the parts and stacks them, in a new tensor with the type and device of `like`.
at::Tensor decode_weight(Kernels kernels, std::span<const WeightPart> parts, const at::Tensor& like);
/// The weights of experts as [experts, out, in], by one launch of the CUDA kernel. `parts` are the matrices
/// of one parameter, and `first_rows` is Routing's. The weights of an expert without rows are left unwritten.
at::Tensor decode_experts(std::span<const WeightPart> parts, const at::Tensor& first_rows,
                          const at::Tensor& like);

}  // namespace prefopt::ops
