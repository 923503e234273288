#pragma once

#include <optional>

#include "model/layers/norm.h"
#include "model/ops/head/divergence.h"
#include "model/ops/head/head.h"
#include "model/stream_tensors.h"

namespace prefopt {

/// The final norm and the last projection. A language model's head gives the log-prob of each prediction. A
/// reward model's gives one number at each text's last token.
class Head {
 public:
  struct Pass {
    at::Tensor predictions;  ///< float32 [scored], or beside a teacher [scored, DivergenceSettings::kFigures]
    at::Tensor input;        ///< [scored, hidden], before the norm
    at::Tensor normed;       ///< [scored, hidden], in a reward model or beside a teacher
    std::optional<ops::HeadPass> logits;  ///< in a language model
    std::optional<ops::TeacherLogits> teacher{};
    int64_t logits_bytes = 0;  ///< with `teacher`
  };
  enum class Kind : uint8_t { language, tied_language, reward };

  struct Spec {
    Kind kind = Kind::language;
    int64_t vocabulary = 0;
    int64_t hidden = 0;
    NormSpec norm{};
    std::string prefix{};  ///< the start of the names of the norm and of a tied head's embedding
    std::string norm_name{};
    double logit_scale = 1;
    double logit_cap = 0;  ///< the soft cap on the logits; 0 for none
  };

  Head() = default;
  Head(Block& block, const Spec& spec);

  [[nodiscard]] bool has_reward_head() const { return spec_.kind == Kind::reward; }
  /// Whether the projection's weight is the embedding.
  [[nodiscard]] bool is_tied() const { return spec_.kind == Kind::tied_language; }
  /// `collator`, set to give this head the tokens that it reads.
  [[nodiscard]] Collator fit(Collator collator) const {
    collator.has_reward_head = has_reward_head();
    return collator;
  }
  [[nodiscard]] TensorId weight() const { return weight_; }
  [[nodiscard]] int64_t outputs() const { return outputs_; }
  [[nodiscard]] double logit_cap() const { return spec_.logit_cap; }

  /// Runs the scored tokens through the head, with at most `logits_bytes` of logits at a time. Beside a
  /// `teacher`, the predictions are zeros until compare() or backward() fills them in.
  [[nodiscard]] Pass forward(const Residual& residual, const StreamTensors& stream, const BlockContext& block,
                             int64_t logits_bytes, std::optional<ops::TeacherLogits> teacher = {}) const;
  /// Fills in the predictions of a pass beside a teacher. If `d_divergences` is defined, it returns the
  /// gradient of the projection's input.
  at::Tensor compare(const Pass& pass, const StreamTensors& stream, const BlockContext& block,
                     const at::Tensor& d_divergences = {}) const;
  /// The projection's input at the rows `tokens` of `residual`.
  [[nodiscard]] at::Tensor states(const Residual& residual, const at::Tensor& tokens,
                                  const BlockContext& block) const {
    return scaled(normalize(residual, tokens, block).normed);
  }
  /// Turns the gradient of the predictions into the gradient of the residual stream, [tokens, hidden].
  [[nodiscard]] at::Tensor backward(const at::Tensor& d_predictions, Pass pass, const StreamTensors& stream,
                                    const BlockContext& block) const;
  /// Returns the next-token logits at the rows `tokens` of `residual`: [tokens, vocabulary].
  [[nodiscard]] at::Tensor next_logits(const Residual& residual, const at::Tensor& tokens,
                                       const BlockContext& block) const;

  /// The most memory that a stream's forward and backward take in the head. `teacher_width` is 0 without a
  /// teacher.
  [[nodiscard]] int64_t peak_bytes(const Shape& shape, const Execution& execution, int64_t logits_bytes,
                                   int64_t teacher_width = 0) const;
  /// The multiply-adds of one scored token, in the forward pass.
  [[nodiscard]] int64_t weight_macs() const { return outputs_ * spec_.hidden; }

 private:
  [[nodiscard]] ops::Normed normalize(const Residual& residual, const at::Tensor& tokens,
                                      const BlockContext& block) const {
    return norm_.add_and_apply(
        {residual.stream.index_select(0, tokens), residual.branch.index_select(0, tokens)}, block);
  }
  /// Scales the projection's input, or its gradient, in place. That is cheaper than scaling the logits.
  /// A temperature divides the capped logits, which is the same as dividing both the logits and the cap.
  [[nodiscard]] at::Tensor scaled(const at::Tensor& rows, double temperature = 1) const {
    return spec_.logit_scale == temperature ? rows : rows.mul_(spec_.logit_scale / temperature);
  }

  Spec spec_;
  int64_t outputs_ = 0;
  Norm norm_;
  TensorId weight_{};
};

}  // namespace prefopt
