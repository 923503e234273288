// The part of ModelFolder that tells a reward model from a language model, and makes one of the other.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/normal.h>

#include "base/console/progress.h"
#include "base/random.h"
#include "config/objectives.h"
#include "saved/model_folder.h"

namespace prefopt {

void ModelFolder::make_reward_model(int64_t max_length) {
  if (spec.head.has_reward_head()) return;
  refuse_value_head();
  config.erase("num_labels");
  config.update(Json{{"architectures", {spec.reward_class}},
                     {"id2label", {{"0", "LABEL_0"}}},
                     {"label2id", {{"LABEL_0", 0}}}});
  spec = parse_model_spec(config, max_length);
  has_new_head = true;
}

void ModelFolder::refuse_value_head() const {
  if (spec.head.has_reward_head()) return;
  for (const char* name : {"value_head.safetensors", "value_head.bin"}) {
    if (!source.find(name)) continue;
    throw InputError(
        "{} has its reward head in LLaMA-Factory's {}, which prefopt does not read; save it as a "
        "transformers classifier with one label, or move that file away to train a new head",
        source.name(), name);
  }
}

void ModelFolder::require_language_model() const {
  if (spec.head.has_reward_head())
    throw InputError(
        "{} is a reward model, which scores answers and writes none; use `prefopt score`, or "
        "objective.algo=reward",
        source.name());
}

void ModelFolder::require_reward_model() const {
  if (spec.head.has_reward_head()) return;
  refuse_value_head();
  throw InputError(
      "{} is a language model, which gives no rewards; train a reward model from it with "
      "objective.algo=reward",
      source.name());
}

void ModelFolder::require_head_for(const ObjectiveConfig& objective) const {
  has_reward_head(objective) ? require_reward_model() : require_language_model();
}

void ModelFolder::fit_head(const ObjectiveConfig& objective, int64_t max_length) {
  if (has_reward_head(objective)) make_reward_model(max_length);
  require_head_for(objective);
  if (has_reward_head(objective) && !spec.transformers_has_reward_class)
    warn(fmt::format("transformers has no class for a reward model of {}; `prefopt score` runs it",
                     spec.model_type));
}

void ModelFolder::agree_on_padding(Encoder& encoder, bool keeps_own) {
  if (!spec.head.has_reward_head()) return;
  const Json own = member(text_config(config), "pad_token_id");
  if (keeps_own) encoder.pad = own.is_number_integer() ? std::optional(own.get<Token>()) : std::nullopt;
  if (encoder.pad) text_config(config)["pad_token_id"] = *encoder.pad;
}

void ModelFolder::require_head(const WeightFiles& weights) const {
  const Layout layout = spec.layout();
  if (!has_new_head && !weights.holds(layout.parameters().back()))
    throw InputError(
        "{}: no file holds {}; the weights and config.json are not of one model, so copy both again",
        source.name(), kRewardHead);
}

void ModelFolder::draw_new_head(Parameters& into, int64_t seed) const {
  if (!has_new_head) return;
  const at::Generator generator = at::detail::createCPUGenerator(Random(seed, Random::kRewardHead).next());
  into.assign(*into.layout().find(kRewardHead), [&](const at::Tensor& values) {
    values.copy_(at::normal(0, spec.initializer_range, values.sizes(), generator));
  });
}

}  // namespace prefopt
