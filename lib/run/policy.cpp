#include "run/policy.h"

#include "dist/zero3.h"

namespace prefopt {

LoadedModel load_policy(const Config& config, const Inputs& inputs, const InputWeights& files,
                        const RunSettings& settings, Group& group, bool will_restore,
                        const std::function<void()>& pause) {
  LoadedModel policy(spec_for(inputs.model.spec, files.model), inputs.adapter, settings.backend,
                     settings.sharding);
  connect_shards(policy.base, group);
  if (policy.adapter || !will_restore) files.read_model(inputs, config.training.seed, policy.base, pause);
  if (policy.adapter && files.adapter) files.adapter->read_all(policy.adapter->parameters);
  if (policy.adapter && !files.adapter) {
    policy.adapter->randomize(config.training.seed);
    policy.adapter->copy_from(policy.base);
  }
  if (config.privacy.is_enabled())
    policy.trained().enable_per_sample_gradients(settings.memory.per_sample_slots);
  return policy;
}

}  // namespace prefopt
