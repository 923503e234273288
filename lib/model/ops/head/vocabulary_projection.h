#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/kernels.h"
#include "model/params/parameters.h"

namespace prefopt::ops {

/// cuBLAS has its fast kernels only for sizes and strides of whole 16-byte words. So the rows of logits lie a
/// multiple of this apart, and the vocabulary's remainder has small GEMMs of its own.
inline constexpr int64_t kVocabularyMultiple = 8;

/// Allocates the logits of as many of `states` as fit `budget_bytes`, and of at least one.
at::Tensor new_logits(const at::Tensor& states, int64_t vocabulary, int64_t budget_bytes);

/// Computes the logits of `states` in the first rows of `buffer`, and returns those rows. `weight` may have
/// more ids than the buffer.
at::Tensor project_to_logits(Kernels kernels, const at::Tensor& buffer, const at::Tensor& states,
                             const at::Tensor& weight, double scale = 1);

/// The backward of project_to_logits(). It fills `d_states`, and adds the weight's gradient to its sink.
void project_from_logits(Kernels kernels, const at::Tensor& d_logits, const at::Tensor& states,
                         const Weight& weight, const at::Tensor& d_states);

}  // namespace prefopt::ops
