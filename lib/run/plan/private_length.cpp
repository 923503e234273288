#include "run/plan/private_length.h"

#include "run/plan/memory_plan.h"

namespace prefopt {

int64_t private_length(Config config, Hardware hardware) {
  constexpr int64_t kLeastLength = 1024;
  // No row is read, so a tenth of the memory is left for them.
  hardware.present_bytes = hardware.memory_bytes(config.training) / 10 * 9 * hardware.ranks_per_memory;
  config.data.train.clear();
  config.data.eval.clear();
  config.model.chat_template.reset();
  config.output.sample_prompts.clear();
  Inputs inputs(config, Intent::inspect);
  const int64_t step_size = effective_batch_size(config.training, hardware.ranks);
  int64_t& length = config.data.max_length = std::max<int64_t>(inputs.model.spec.max_positions, 2);
  for (; length / 2 >= kLeastLength && length / 2 > config.data.max_prompt_length; length /= 2) {
    // longrope's long factors would be used for every row, however short.
    if (std::ranges::any_of(parse_model_spec(inputs.model.config, length).ropes, &RopeSpec::is_long))
      continue;
    if (MemoryPlan(config, Workload(config, inputs, step_size), hardware).fits()) break;
  }
  return length;
}

}  // namespace prefopt
