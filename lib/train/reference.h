#pragma once

#include <optional>

#include "data/batch/sampler.h"
#include "data/dataset/dataset.h"
#include "train/hook.h"
#include "train/infer/scoring.h"
#include "train/run_state.h"

namespace prefopt {

/// The reference model's log-probs of a run's examples: their scoring, their cache, and their place in a
/// checkpoint. All are computed before the first update and kept in Example::reference_logps, so training
/// never holds a second model.
class Reference final : public Hook {
 public:
  /// The model that gives the scores.
  struct Model {
    Scorer scorer;
    /// The cache identity: a digest of all that determines the scores' bits. Empty to cache nothing.
    std::string identity{};
  };
  enum class When : uint8_t {
    now,      ///< for a model that is about to be freed or overwritten
    at_start  ///< for the starting policy: held-out rows in the first evaluation, and the rest in on_start()
  };

  /// Scores the examples and mismatches that have no scores yet. With prefix sharing, each text is scored
  /// once. The first batch always runs exactly as the first step will, so that the step's rewards are zero.
  /// `after_batch` replaces the scorer's pause.
  static void score(Model& model, std::span<const Batch> own_batches,
                    const std::function<void()>& after_batch = {});

  /// The run takes the sampler's steps after `state.step`, up to `last_step`.
  Reference(Dataset& data, StepSampler& sampler, int64_t last_step, RunState& state)
      : data_(data), sampler_(sampler), last_step_(last_step), state_(state) {}

  /// Scores the held-out rows, and the training rows that the remaining steps will use.
  void score_with(Model model, When when);
  /// The held-out rows' scores while the policy is still the reference, so that one pass serves both.
  std::optional<std::vector<ExampleScores>> scores_of_starting_policy();
  void on_start() override;

  // In a checkpoint the scores are a safetensors file. For each side of the data, "<side>.examples" holds the
  // places of the scored examples, and "<side>.logps" a row for each, with zeros after a short example's.
  [[nodiscard]] int64_t scored_count() const;
  [[nodiscard]] std::string file_name() const;
  [[nodiscard]] std::string serialize() const;
  /// Reads the scores from such a file. Without `with_held_out`, it takes only those of the training rows.
  void restore(const fs::path& path, bool with_held_out = true);

 private:
  void score_held_out(Model& model);
  void score_training(Model& model);

  Dataset& data_;
  StepSampler& sampler_;
  int64_t last_step_;
  RunState& state_;
  std::optional<Model> starting_policy_;
};

}  // namespace prefopt
