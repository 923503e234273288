#include "data/batch/sharing.h"

#include "base/arithmetic.h"
#include "base/quantities.h"

namespace prefopt {

Sharing::Sharing(const Collator& collator, StepSampler& sampler, int64_t most_steps) {
  Collator unshared = collator;
  unshared.share_prefix = false;
  for (int64_t examples = 0; steps < most_steps && examples < kSurveyedExamples;) {
    const Batch step = sampler.step(++steps);
    examples += std::ssize(step);
    tokens_alone += unshared.measure(step).tokens;
    for (const Batch& share : collator.balance(step)) {
      for (const BatchView batch : collator.cut(share)) tokens_run += collator.measure(batch).tokens;
    }
  }
}

std::string Sharing::describe() const {
  if (steps == 0) return "what shared prefixes save depends on the sampled answers";
  return fmt::format("shared prefixes save {:.0f}% in the first {}: {} tokens are run, of {}",
                     100 * (1 - ratio(tokens_run, tokens_alone)),
                     steps == 1 ? "step" : counted(steps, "step"), tokens_run, tokens_alone);
}

Sharing sharing_in_whole_steps(const TrainingConfig& training, const DataConfig& data,
                               std::span<Example> examples, Collator collator) {
  const int64_t size = effective_batch_size(training, 1);
  EpochSampler sampler(examples, size, data, training.seed);
  collator.limits = {size, size, BatchSize::kNoLimit};
  collator.share_prefix = training.share_prefix;
  return {collator, sampler, sampler.steps_per_epoch()};
}

}  // namespace prefopt
