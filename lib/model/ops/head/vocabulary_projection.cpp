#include "model/ops/head/vocabulary_projection.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "model/ops/linear/matmul.h"

namespace prefopt::ops {

namespace {

/// Calls `body` with the start and the size of the vocabulary's remainder, and then of the part before it.
template <class Body>
void for_vocabulary_parts(int64_t vocabulary, const Body& body) {
  const int64_t remainder = vocabulary % kVocabularyMultiple;
  if (remainder > 0) body(vocabulary - remainder, remainder);
  if (vocabulary > remainder) body(0, vocabulary - remainder);
}

}  // namespace

at::Tensor new_logits(const at::Tensor& states, int64_t vocabulary, int64_t budget_bytes) {
  const int64_t stride = round_up(vocabulary, kVocabularyMultiple);
  const int64_t rows =
      std::clamp<int64_t>(budget_bytes / (stride * states.element_size()), 1, states.size(0));
  return states.new_empty({rows, stride}).narrow(1, 0, vocabulary);
}

at::Tensor project_to_logits(Kernels kernels, const at::Tensor& buffer, const at::Tensor& states,
                             const at::Tensor& weight, double scale) {
  at::Tensor logits = buffer.slice(0, 0, states.size(0));
  for_vocabulary_parts(logits.size(1), [&](int64_t first, int64_t count) {
    matmul_into(kernels, logits.narrow(1, first, count), states, weight.narrow(0, first, count).t(), false,
                scale);
  });
  return logits;
}

void project_from_logits(Kernels kernels, const at::Tensor& d_logits, const at::Tensor& states,
                         const Weight& weight, const at::Tensor& d_states) {
  for_vocabulary_parts(d_logits.size(1), [&](int64_t first, int64_t count) {
    const at::Tensor part = d_logits.narrow(1, first, count);
    if (weight.gradient.defined())
      matmul_into(kernels, weight.gradient.narrow(0, first, count), part.t(), states, true);
    const bool follows_remainder = first + count < d_logits.size(1);
    matmul_into(kernels, d_states, part, weight.value.narrow(0, first, count), follows_remainder);
  });
}

}  // namespace prefopt::ops
