#include "model/language_head.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "ops/dispatch.h"

namespace prefopt {

LanguageHead::LanguageHead(Block& block, int64_t vocabulary, int64_t hidden, NormSpec norm, bool tied)
    : vocabulary_(vocabulary),
      hidden_(hidden),
      norm_(block, "model.norm", hidden, norm),
      weight_(tied ? block.add_tied_tensor(kEmbedding)
                   : block.add_tensor(kHead, {vocabulary, hidden}, Parameter::Kind::matrix)) {}

LanguageHead::Pass LanguageHead::forward(const Residual& residual, const StreamTensors& stream,
                                         const BlockContext& block, int64_t logits_bytes) const {
  const ops::Normed last = norm_.add_and_apply({residual.stream.index_select(0, stream.scored_tokens),
                                                residual.branch.index_select(0, stream.scored_tokens)},
                                               block);
  ops::HeadPass logits(block.stream.kernels, last.normed, block[weight_], stream.targets, logits_bytes);
  const at::Tensor sums = stream.counts.new_zeros({stream.cell_count()})
                              .index_add_(0, stream.cells, logits.log_probs().to(at::kDouble));
  return {sums.index_select(0, stream.sources).view_as(stream.counts), last.sum, std::move(logits)};
}

at::Tensor LanguageHead::backward(const at::Tensor& d_scores, Pass pass, const StreamTensors& stream,
                                  const BlockContext& block) const {
  // 1. The sums: [examples, columns] to [scored]. A text that several examples share gets all their terms.
  const at::Tensor d_log_probs = d_scores.new_zeros({stream.cell_count()})
                                     .index_add_(0, stream.sources, d_scores.reshape(-1))
                                     .index_select(0, stream.cells);

  // 2. The softmax, the projection and the norm, to [scored, hidden].
  const at::Tensor d_normed = std::move(pass.logits).backward(d_log_probs.to(at::kFloat));
  const at::Tensor d_scored = ops::widen(norm_.backward(d_normed, pass.input, block));

  // 3. The choice of tokens, to [tokens, hidden]. A prompt's last token has a term for each answer.
  return d_scored.new_zeros({stream.shape.tokens, hidden_})
      .index_add_(0, stream.scored_tokens, d_scored)
      .to(d_normed.scalar_type());
}

at::Tensor LanguageHead::next_logits(const Residual& residual, const BlockContext& block) const {
  // Copies, since a GPU's kernels want aligned rows.
  const ops::Normed last = norm_.add_and_apply(
      {residual.stream.slice(0, -1).clone(), residual.branch.slice(0, -1).clone()}, block);
  return ops::linear(block.stream.kernels, last.normed, {block[weight_], {}}).view(-1);
}

int64_t LanguageHead::peak_bytes(const Shape& shape, const Execution& execution, int64_t logits_bytes) const {
  constexpr int64_t kWide = Execution::kFloatBytes;
  const int64_t element = execution.element_bytes();
  const int64_t per_token = round_up(vocabulary_, ops::HeadPass::kVocabularyMultiple) * element;
  const int64_t plain_copies = !execution.runs_plain() ? 0 : execution.type == at::kFloat ? 2 : 3;
  const int64_t chunk = std::min(std::max<int64_t>(logits_bytes / per_token, 1), shape.scored);
  return chunk * (per_token + plain_copies * vocabulary_ * kWide) +
         (shape.tokens + 3 * shape.scored) * hidden_ * element +
         (execution.widens() ? weight_macs() * kWide : 0);
}

}  // namespace prefopt
