#include "run/inputs/start.h"

#include <torch/version.h>

#include "base/console/progress.h"
#include "config/options/options.h"
#include "report/disclosure.h"
#include "train/dist/agreement.h"

namespace prefopt {

void require_same_config(Group& group, const Config& config) {
  if (group.size() == 1) return;
  Json facts{{"its version", PREFOPT_VERSION " on LibTorch " TORCH_VERSION}};
  for (const Option& option : options()) {
    if (option.key != "training.threads") facts[option.key] = option.write(config);
  }
  require_agreement(group, facts);
  for (const auto* sources : {&config.data.train, &config.data.eval}) {
    for (const Source& source : *sources) {
      if (is_pipe(expand_home(source.path)))
        throw InputError("{} is a pipe, which only one rank could read; save the rows to a file",
                         source.path);
    }
  }
}

LoadedInputs::LoadedInputs(const Config& config, Intent intent)
    : inputs(config, intent), files(config, inputs) {
  model_files(inputs.model, {}, kFloat32);  // fetches what saving copies
  inputs.prepare_judges();
}

void run_local_leader_first(Group& group, const Config& config, const std::function<void()>& work) {
  for (const bool is_first_turn : {true, false}) {
    if ((group.world().local_rank == 0) == is_first_turn) work();
    std::optional<Waiting> waiting;
    if (group.size() > 1 && Disclosure(config.privacy).allows_times())
      waiting.emplace("waiting for the other ranks to read their inputs");
    group.barrier_without_timeout();
  }
}

std::unique_ptr<LoadedInputs> load_inputs(const Config& config, Intent intent, Group& group) {
  std::unique_ptr<LoadedInputs> loaded;
  run_local_leader_first(group, config, [&] { loaded = std::make_unique<LoadedInputs>(config, intent); });
  return loaded;
}

void require_same_private_rows(Group& group, const Dataset& data) {
  // A digest must not reach the log, so each is replaced by the first rank that has the same one.
  const std::vector<std::string> digests = group.all_gather(data.digest());
  const auto first_alike = std::ranges::find(digests, digests[group.rank()]) - digests.begin();
  require_agreement(group, {{"the data, as tokens", fmt::format("the rows of rank {}", first_alike)}});
}

}  // namespace prefopt
