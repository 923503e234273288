#pragma once

#include "config/objectives.h"
#include "data/batch/sampler.h"
#include "data/dataset/dataset.h"
#include "model/token_scores.h"
#include "train/infer/scoring.h"
#include "train/objective/losses.h"

namespace prefopt {

/// A loss function with its settings. It links the head's predictions to the pure functions of losses.h.
class Objective {
 public:
  struct Result {
    Losses losses;
    at::Tensor d_predictions;  ///< the gradient of the losses, summed with the stream's weights
  };

  /// `max_tokens` is `online.max_tokens`, which only Dr. GRPO needs.
  explicit Objective(const ObjectiveConfig& config, int64_t max_tokens = 1);

  [[nodiscard]] bool needs_reference() const { return algorithm_.has_reference; }
  [[nodiscard]] bool has_teacher() const { return algorithm_.has_teacher; }
  /// A collator with only the settings that decide which tokens are scored.
  [[nodiscard]] Collator collator() const {
    return {.score_prompt = scores_prompt_, .has_reward_head = algorithm_.has_reward_head};
  }
  [[nodiscard]] bool scores_prompt() const { return scores_prompt_; }
  [[nodiscard]] double beta() const { return beta_of(config_); }

  /// Refuses steps that are too small for this objective.
  void check_step_size(int64_t step_size) const;
  /// Adds the extra texts that evaluation scores, such as KTO's mismatches. Call it before any scoring.
  void add_held_out_texts(Dataset& data) const;
  /// Adds the extra texts for the training examples, which `sampler` draws.
  void add_training_texts(Dataset& data, EpochSampler& sampler) const;

  /// Works out what depends on all the examples of a step, before the step is cut. `score` runs the policy.
  void prepare(BatchView step, const ScoreFunction& score) const;
  /// The divisor of a whole step's summed loss: the number of its examples, or of its scored tokens.
  [[nodiscard]] int64_t divisor(BatchView step) const;
  /// The examples of a step that need a pass. An episode with no advantage has no gradient, but for a KL
  /// term.
  [[nodiscard]] Batch with_gradient(Batch step) const;
  /// Replaces divisor() in a private run, where no row's loss may depend on another row. SFT's loss becomes
  /// the mean over the row's own tokens.
  void weigh_rows_alone(const StreamTensors& stream) const;

  /// Each example's loss and metrics. All but GRPO, RLOO and distillation sum an answer's tokens first.
  [[nodiscard]] Losses loss(const TokenScores& scores) const;
  /// Each example's loss and metrics, from TokenScores::sums().
  [[nodiscard]] Losses loss_of_sums(const at::Tensor& sums, const StreamTensors& stream) const;
  [[nodiscard]] Result differentiate(const at::Tensor& predictions, const StreamTensors& stream) const;

  /// The losses of differentiate(), unless the backward has changed the predictions. It does in distillation:
  /// a sum of divergences has the same gradient whatever they are, so the head computes them only in the
  /// backward.
  [[nodiscard]] Losses after_backward(const Losses& losses, const at::Tensor& predictions,
                                      const StreamTensors& stream) const {
    return has_teacher() ? loss({predictions, stream}) : losses;
  }

 private:
  const Algorithm& algorithm_;
  LossFunction* loss_;
  ObjectiveConfig config_;
  double sft_weight_;
  bool scores_prompt_;
  int64_t max_tokens_;
};

}  // namespace prefopt
