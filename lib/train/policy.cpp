#include "train/policy.h"

#include "base/stopwatch.h"

namespace prefopt {

Policy::Policy(const Config& config, const Inputs& inputs, const InputWeights& files,
               const ops::Backend& backend, Sharing sharing, bool will_restore,
               const std::function<void()>& pause)
    : base(inputs.model.spec.layout(), backend.options,
           inputs.adapter ? Parameters::Use::frozen : Parameters::Use::trained,
           inputs.adapter ? Sharing() : sharing) {
  const Stopwatch stopwatch;
  if (inputs.adapter || !will_restore) files.read_model(inputs, config.training.seed, base, pause);
  load_seconds = stopwatch.seconds() - (files.model ? files.model->digest_seconds() : 0);
  if (inputs.adapter) {
    adapter.emplace(*inputs.adapter, backend.options, sharing);
    if (files.adapter) {
      files.adapter->read_all(adapter->parameters);
    } else {
      adapter->randomize(config.training.seed);
    }
  }
}

}  // namespace prefopt
