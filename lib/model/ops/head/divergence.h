#pragma once

#include <ATen/core/Tensor.h>

#include "model/ops/head/divergence_settings.h"
#include "model/ops/kernels.h"
#include "model/params/parameters.h"

namespace prefopt::ops {

/// Compares two softmaxes over all columns of `logits` and `teacher_logits`, [tokens, vocabulary], which have
/// one stride. It fills `figures`, [tokens, kFigures]. If `d_divergences`, [tokens], is defined, it also
/// overwrites `logits` with their gradient. It may overwrite both kinds of logits in any case.
///
/// With p the student's, q the teacher's and m = (1 - beta) p + beta q, the generalised JSD is
/// beta KL(q, m) + (1 - beta) KL(p, m). Its ends are defined as KL(q, p) and KL(p, q).
void divergence(Kernels kernels, const at::Tensor& logits, const at::Tensor& teacher_logits,
                const DivergenceSettings& settings, const at::Tensor& d_divergences,
                const at::Tensor& figures);

/// All that gives a teacher's logits for some tokens.
struct TeacherLogits {
  at::Tensor states;  ///< [tokens, the teacher's width]: the input of its head
  at::Tensor weight;  ///< [its vocabulary, its width]
  double cap = 0;
  double beta = 0;  ///< see DivergenceSettings
};

/// A student's head, with the input that it gets.
struct StudentLogits {
  at::Tensor states;  ///< divided by the temperature already
  Weight weight;
  double cap = 0;
  double temperature = 1;
};

/// Runs both heads and divergence() over the ids that both have, with at most `budget_bytes` of logits at a
/// time. If `d_divergences` is defined, it returns the gradient of the student's states, and adds its
/// weight's to the sink. The backward is thus a part of the forward, and no logit is computed twice.
at::Tensor compare_heads(Kernels kernels, const StudentLogits& student, const TeacherLogits& teacher,
                         int64_t budget_bytes, const at::Tensor& d_divergences, const at::Tensor& figures);

}  // namespace prefopt::ops
