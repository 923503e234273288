#include "model/ops/head/divergence.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/logaddexp.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "model/ops/cpu/kernels.h"
#include "model/ops/cpu/launch.h"
#include "model/ops/head/vocabulary_projection.h"

namespace prefopt::ops {

namespace {

void plain_divergence(const at::Tensor& logits, const at::Tensor& teacher_logits,
                      const DivergenceSettings& settings, const at::Tensor& d_divergences,
                      const at::Tensor& figures) {
  const double beta = settings.beta;
  const int64_t step = std::max<int64_t>(kPlainPiece / 8 / logits.size(1), 1);
  const auto capped = [](const at::Tensor& values, double cap) {
    return cap > 0 ? (widen(values) / cap).tanh() * cap : widen(values);
  };
  for (int64_t begin = 0; begin < logits.size(0); begin += step) {
    const auto own = [&](const at::Tensor& rows) { return rows.slice(0, begin, begin + step); };
    const at::Tensor scores = capped(own(logits), settings.cap),
                     targets = capped(own(teacher_logits), settings.teacher_cap);
    const at::Tensor log_p = scores.log_softmax(1), log_q = targets.log_softmax(1), p = log_p.exp(),
                     q = log_q.exp();
    const at::Tensor log_m = beta == 0   ? log_p
                             : beta == 1 ? log_q
                                         : at::logaddexp(log_p + std::log1p(-beta), log_q + std::log(beta));
    const at::Tensor of_student = (p * (log_p - log_m)).sum(1), of_teacher = (q * (log_q - log_m)).sum(1);
    const double share = beta == 1 ? 1 : 1 - beta;
    own(figures).copy_(
        at::stack({share * of_student + (beta == 0 ? 1 : beta) * of_teacher, (q * (log_q - log_p)).sum(1),
                   scores.argmax(1).eq(targets.argmax(1)).to(p.dtype())},
                  1));
    if (!d_divergences.defined()) continue;
    const at::Tensor gradient = beta == 0 ? p - q : share * p * (log_p - log_m - of_student.unsqueeze(1));
    if (settings.cap > 0) gradient.mul_(1 - (scores / settings.cap).square());
    own(logits).copy_(gradient * own(d_divergences).unsqueeze(1));
  }
}

void cpu_divergence(const at::Tensor& logits, const at::Tensor& teacher_logits,
                    const DivergenceSettings& settings, const at::Tensor& d_divergences,
                    const at::Tensor& figures) {
  const cpu::WideRows student(logits), teacher(teacher_logits);
  const cpu::Rows results(figures);
  const float* const upstream = raw<float>(d_divergences);
  const int64_t width = logits.size(1);
  cpu::for_each(logits.size(0), width, [&](int64_t row) {
    const cpu::WideRow own = student.read(row), target = teacher.read(row);
    cpu::divergence(own.data(), target.data(), width, settings,
                    upstream != nullptr ? upstream + row : nullptr, results[row]);
    if (upstream != nullptr) own.store();
  });
}

void cuda_divergence(const at::Tensor& logits, const at::Tensor& teacher_logits,
                     const DivergenceSettings& settings, const at::Tensor& d_divergences,
                     const at::Tensor& figures) {
  TORCH_CHECK(logits.strides() == teacher_logits.strides(), "both models' logits need one stride");
  cuda::divergence(context_of(logits), raw_rows(logits), raw_rows(teacher_logits), logits.size(0),
                   logits.size(1), logits.stride(0), settings, raw<float>(d_divergences),
                   raw<float>(figures));
}

}  // namespace

void divergence(Kernels kernels, const at::Tensor& logits, const at::Tensor& teacher_logits,
                const DivergenceSettings& settings, const at::Tensor& d_divergences,
                const at::Tensor& figures) {
  const TimedOp timed("divergence");
  choose(kernels, logits, plain_divergence, cpu_divergence, cuda_divergence)(logits, teacher_logits, settings,
                                                                             d_divergences, figures);
}

at::Tensor compare_heads(Kernels kernels, const StudentLogits& student, const TeacherLogits& teacher,
                         int64_t budget_bytes, const at::Tensor& d_divergences, const at::Tensor& figures) {
  const int64_t vocabulary = std::min(student.weight.value.size(0), teacher.weight.size(0));
  const at::Tensor logits = new_logits(student.states, vocabulary, budget_bytes / 2);
  const at::Tensor teacher_logits = new_logits(student.states, vocabulary, budget_bytes / 2);
  // Dividing capped logits by the temperature is the same as dividing both the logits and the cap.
  const DivergenceSettings settings{static_cast<float>(teacher.beta),
                                    static_cast<float>(student.cap / student.temperature),
                                    static_cast<float>(teacher.cap / student.temperature)};
  at::Tensor d_states =
      d_divergences.defined() ? student.states.new_empty(student.states.sizes()) : at::Tensor();
  for (int64_t begin = 0; begin < student.states.size(0); begin += logits.size(0)) {
    const auto chunk = [&](const at::Tensor& rows) {
      return rows.defined() ? rows.slice(0, begin, begin + logits.size(0)) : rows;
    };
    const at::Tensor own = project_to_logits(kernels, logits, chunk(student.states), student.weight.value);
    divergence(kernels, own,
               project_to_logits(kernels, teacher_logits, chunk(teacher.states), teacher.weight,
                                 1 / student.temperature),
               settings, chunk(d_divergences), chunk(figures));
    if (d_states.defined())
      project_from_logits(kernels, own, chunk(student.states), student.weight, chunk(d_states));
  }
  return d_states;
}

}  // namespace prefopt::ops
