#include "model/layers/head.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "model/ops/dispatch.h"
#include "model/ops/head/log_probs.h"
#include "model/ops/head/vocabulary_projection.h"

namespace prefopt {

Head::Head(Block& block, const Spec& spec)
    : spec_(spec),
      outputs_(has_reward_head() ? 1 : spec.vocabulary),
      norm_(block, spec.prefix + spec.norm_name, spec.hidden, spec.norm),
      weight_(is_tied() ? block.add_tied_tensor(spec.prefix + "embed_tokens.weight")
                        : block.add_tensor(has_reward_head() ? kRewardHead : kHead, {outputs_, spec.hidden},
                                           Parameter::Kind::matrix)) {}

Head::Pass Head::forward(const Residual& residual, const StreamTensors& stream, const BlockContext& block,
                         int64_t logits_bytes, std::optional<ops::TeacherLogits> teacher) const {
  const ops::Normed last = normalize(residual, stream.scored_tokens, block);
  if (teacher) {
    return {last.sum.new_zeros({stream.shape.scored, ops::DivergenceSettings::kFigures},
                               ops::wide_type(last.sum)),
            last.sum,
            scaled(last.normed, stream.temperature),
            {},
            std::move(teacher),
            logits_bytes};
  }
  Pass pass{{}, last.sum, {}, {}};
  pass.predictions =
      has_reward_head()
          ? (pass.normed = last.normed.to(at::kFloat)).mv(block[weight_].value[0].to(at::kFloat))
          : pass.logits
                .emplace(block.stream.kernels, scaled(last.normed, stream.temperature), block[weight_],
                         stream.targets, logits_bytes, spec_.logit_cap / stream.temperature)
                .log_probs();
  return pass;
}

at::Tensor Head::compare(const Pass& pass, const StreamTensors& stream, const BlockContext& block,
                         const at::Tensor& d_divergences) const {
  TORCH_CHECK(pass.teacher, "this pass has no teacher");
  return ops::compare_heads(block.stream.kernels,
                            {pass.normed, block[weight_], spec_.logit_cap, stream.temperature}, *pass.teacher,
                            pass.logits_bytes, d_divergences, pass.predictions);
}

at::Tensor Head::backward(const at::Tensor& d_predictions, Pass pass, const StreamTensors& stream,
                          const BlockContext& block) const {
  // 1. Any softmax, the projection and the norm, to [scored, hidden].
  const Weight& weight = block[weight_];
  if (has_reward_head() && weight.gradient.defined())
    weight.gradient[0].addmv_(pass.normed.t(), d_predictions);
  const at::Tensor d_normed =
      pass.teacher
          ? scaled(compare(pass, stream, block, d_predictions.select(1, 0).contiguous()), stream.temperature)
      : pass.logits ? scaled(std::move(*pass.logits).backward(d_predictions), stream.temperature)
                    : d_predictions.unsqueeze(1).mul(weight.value).to(weight.value.scalar_type());
  const at::Tensor d_scored = ops::widen(norm_.backward(d_normed, pass.input, block));

  // 2. The gather of scored tokens, to [tokens, hidden]. A token before a fork sums a term for each branch.
  return d_scored.new_zeros({stream.shape.tokens, spec_.hidden})
      .index_add_(0, stream.scored_tokens, d_scored)
      .to(d_normed.scalar_type());
}

at::Tensor Head::next_logits(const Residual& residual, const at::Tensor& tokens,
                             const BlockContext& block) const {
  return ops::cap_logits(
      ops::linear(block.stream.kernels, states(residual, tokens, block), {block[weight_], {}}),
      spec_.logit_cap);
}

int64_t Head::peak_bytes(const Shape& shape, const Execution& execution, int64_t logits_bytes,
                         int64_t teacher_width) const {
  constexpr int64_t kWide = Execution::kFloatBytes;
  constexpr int64_t kTermBytes = 80;
  const int64_t element = execution.element_bytes();
  const int64_t per_token =
      (teacher_width > 0 ? 2 : 1) * round_up(outputs_, ops::kVocabularyMultiple) * element;
  const int64_t plain_copies = execution.fused                ? (execution.widens() ? 1 : 0)
                               : execution.type == at::kFloat ? 2
                                                              : 3;
  const int64_t chunk = std::min(std::max<int64_t>(logits_bytes / per_token, 1), shape.scored);
  const int64_t capped =
      spec_.logit_cap > 0 && !execution.takes_cuda_kernels() ? 2 * outputs_ * kWide / ops::kCappedParts : 0;
  return chunk * (per_token + capped + plain_copies * outputs_ * kWide) +
         (shape.tokens + 3 * shape.scored) * spec_.hidden * element + shape.scored * teacher_width * element +
         shape.terms * kTermBytes +
         (execution.widens() ? outputs_ * std::max(spec_.hidden, teacher_width) * kWide : 0);
}

}  // namespace prefopt
