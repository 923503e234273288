#include "run/plan/private_length.h"

#include "run/inputs/teacher_checks.h"
#include "run/plan/memory_plan.h"

namespace prefopt {

int64_t private_length(Config config, Hardware hardware) {
  constexpr int64_t kLeastLength = 1024;
  // No row is read, so a tenth of the memory is left for them.
  hardware.present_bytes = hardware.memory_bytes(config.training) / 10 * 9 * hardware.ranks_per_memory;
  config.data.train.clear();
  config.data.eval.clear();

  config.output.sample_prompts.clear();
  Inputs inputs(config, Intent::inspect);
  const int64_t step_size = effective_batch_size(config.training, hardware.ranks);
  const auto find_length = [&](Config own) {
    int64_t& length = own.data.max_length = std::max<int64_t>(
        std::min(inputs.model.spec.max_positions, config.model.teacher ? room_of_teacher(inputs) : INT64_MAX),
        2);
    const auto fits = [&] { return MemoryPlan(own, Workload(own, inputs, step_size), hardware).fits(); };
    for (; length / 2 >= kLeastLength && length / 2 > own.data.max_prompt_length; length /= 2) {
      // longrope's long factors would be used for every row, however short.
      if (std::ranges::none_of(parse_model_spec(inputs.model.config, length).ropes, &RopeSpec::is_long) &&
          fits())
        break;
    }
    return std::pair(length, fits());
  };
  // Room for longer rows is not worth offloading, unless the user asks for it or no length fits without it.
  Config on_device = config;
  on_device.training.offload = config.training.offload.value_or(Offload::none);
  const auto [length, fits] = find_length(on_device);
  return fits || config.training.offload ? length : find_length(config).first;
}

}  // namespace prefopt
