#include "train/inputs.h"

#include <algorithm>
#include <charconv>

#include "base/machine.h"
#include "base/progress.h"

namespace prefopt {
namespace {

ModelSource open_model(const ModelConfig& model) {
  return at_place("model.path",
                  [&] { return ModelSource(model.path, model.revision, HubSettings::from_environment()); });
}

Tokenizer open_tokenizer(const ModelConfig& model, const ModelSource& source) {
  const auto template_file =
      model.chat_template ? std::optional(expand_home(*model.chat_template)) : std::nullopt;
  if (!model.tokenizer || model.tokenizer == model.path) return Tokenizer(source, template_file);
  return at_place("model.tokenizer", [&] {
    return Tokenizer(
        ModelSource(*model.tokenizer, "main", HubSettings::from_environment(), "tokenizer_config.json"),
        template_file);
  });
}

}  // namespace

Inputs::Inputs(const Config& config)
    : source(open_model(config.model)),
      model_config(read_json_object(source.require("config.json"))),
      spec(in_json_file(source.folder() / "config.json", [&] { return parse_model_spec(model_config); })),
      tokenizer(open_tokenizer(config.model, source)),
      data(load_dataset(config, Encoder(tokenizer, spec.vocabulary, spec.eos),
                        thread_count(config.training))) {
  if (config.data.max_length > spec.max_positions) {
    warn(fmt::format("data.max_length is {}, but the model was made for {} positions", config.data.max_length,
                     spec.max_positions));
  }
}

int thread_count(const TrainingConfig& training) {
  if (training.threads) return static_cast<int>(*training.threads);
  const std::string stated = environment("OMP_NUM_THREADS").value_or("");
  int threads = 0;
  std::from_chars(stated.data(), stated.data() + stated.size(), threads);
  return threads > 0 ? std::min(threads, 1024) : usable_cores();
}

}  // namespace prefopt
