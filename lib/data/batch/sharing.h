#pragma once

#include <string>

#include "base/json/json.h"
#include "data/batch/collator.h"
#include "data/batch/sampler.h"

namespace prefopt {

/// The tokens that prefix sharing saves in a run's first steps.
struct Sharing {
  static constexpr int64_t kSurveyedExamples = 4096;

  Sharing() = default;
  /// Cuts up to `most_steps` as `collator` does, but stops after a few thousand examples.
  Sharing(const Collator& collator, StepSampler& sampler, int64_t most_steps);

  [[nodiscard]] std::string describe() const;

  int64_t steps = 0;
  int64_t tokens_alone = 0;  ///< the tokens that would be run if each text were run by itself
  int64_t tokens_run = 0;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Sharing, steps, tokens_alone, tokens_run)
};

/// Measures the most sharing possible in one epoch, which is when each step runs whole on one rank.
Sharing sharing_in_whole_steps(const TrainingConfig& training, const DataConfig& data,
                               std::span<Example> examples, Collator collator = {});

}  // namespace prefopt
