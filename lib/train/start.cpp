#include "train/start.h"

#include <torch/version.h>

#include "base/hash.h"
#include "config/options.h"
#include "dist/agreement.h"

namespace prefopt {
namespace {

std::string digest_of_config(const Json& config) {
  return digest_of(LargeJson::parse(dump_json(config)).dump());  // with the keys sorted
}

}  // namespace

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

LoadedInputs::LoadedInputs(const Config& config) : inputs(config), files(config, inputs) {
  model_files(inputs.model, {}, kFloat32);  // fetches what saving copies
}

std::unique_ptr<LoadedInputs> load_inputs(const Config& config, Group& group) {
  std::unique_ptr<LoadedInputs> loaded;
  for (const bool is_first_turn : {true, false}) {
    if ((group.world().local_rank == 0) == is_first_turn) loaded = std::make_unique<LoadedInputs>(config);
    group.wait_patiently();
  }
  return loaded;
}

void require_same_private_rows(Group& group, const Dataset& data) {
  // A digest must not reach the log, so each is shown only as the first rank that has the same.
  const std::vector<Json> digests = group.gather(data.digest());
  const auto first_alike = std::ranges::find(digests, digests[group.rank()]) - digests.begin();
  require_agreement(group, {{"the data, as tokens", fmt::format("the rows of rank {}", first_alike)}});
}

Json describe_inputs(const Inputs& inputs, const InputWeights& files) {
  // Of private rows, only the count of units may be stored.
  Json facts{{"the data, as tokens",
              inputs.data.hides_train ? fmt::format("{} units", inputs.data.units) : inputs.data.digest()},
             {"the model's config.json", digest_of_config(inputs.model.config)},
             {"the model's weights", files.base_fingerprint}};
  if (inputs.data.hides_train && inputs.data.eval_reading) {
    for (const Reading::Part& part : inputs.data.eval_reading->parts)
      facts["data.eval"].push_back(part.token_digest);
  }
  if (files.adapter && inputs.adapter)
    facts["model.adapter"] = files.adapter->fingerprint(inputs.adapter->layout_by_module());
  if (files.reference && inputs.reference)
    facts["model.reference"] = files.reference->fingerprint(inputs.reference->spec.layout());
  return facts;
}

}  // namespace prefopt
