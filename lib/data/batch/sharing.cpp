#include "data/batch/sharing.h"

#include "base/arithmetic.h"
#include "base/quantities.h"
#include "config/objectives.h"

namespace prefopt {

Sharing::Sharing(const Collator& collator, StepSampler& sampler, int64_t most_steps) {
  for (int64_t examples = 0; steps < most_steps && examples < kSurveyedExamples;) {
    const Batch step = sampler.step(++steps);
    examples += std::ssize(step);
    for (const Example* example : step)
      tokens_alone += example->tokens() - (collator.has_reward_head ? 0 : std::ssize(example->answers));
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

Sharing sharing_in_whole_steps(const Config& config, std::span<Example> examples) {
  const int64_t size = effective_batch_size(config.training, 1);
  EpochSampler sampler(examples, size, config.data, config.training.seed);
  const Collator collator{.limits = {size, size, BatchSize::kNoLimit},
                          .share_prefix = config.training.share_prefix,
                          .has_reward_head = find_algorithm(config.objective.algo).has_reward_head};
  return {collator, sampler, sampler.steps_per_epoch()};
}

}  // namespace prefopt
