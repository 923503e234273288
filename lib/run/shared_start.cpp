#include "config/objectives.h"
#include "config/options/options.h"
#include "run/trial.h"

namespace prefopt {

void SharedStart::use_for(const Config& config) {
  const bool has_seed = config.model.random_weights || has_reward_head(config.objective);
  std::string own = fmt::format("{} {} {}", has_reward_head(config.objective), config.trains_adapter(),
                                has_seed ? config.training.seed : 0);
  for (const Option& option : options()) {
    if (section_of(option.key) == "model" || option.key == "training.precision" ||
        option.key == "training.fused_kernels" || option.key == "data.max_length")
      own += "\n" + option.write(config);
  }
  if (own != key) *this = {own, {}, {}, {}};
}

}  // namespace prefopt
