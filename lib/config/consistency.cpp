#include "config/consistency.h"

#include <set>

#include "base/error.h"
#include "config/batch_size.h"
#include "config/options.h"

namespace prefopt {
namespace {

void refuse_idle_settings(const Config& config) {
  const auto refuse_if = [&](bool idle, const char* key, std::string_view why, std::string_view fix) {
    const Option& option = find_option(key);
    if (idle && option.write(config) != option.default_value) {
      throw InputError("{} has no effect {}; remove it, or {}", key, why, fix);
    }
  };
  const auto& [model, data, objective, training, output] = config;
  const std::string with_algo = "with objective.algo " + objective.algo;
  refuse_if(objective.algo != "dpo", "objective.beta", with_algo,
            objective.algo == "orpo" ? "use objective.orpo_lambda" : "set objective.algo to dpo");
  refuse_if(objective.algo != "orpo", "objective.orpo_lambda", with_algo, "set objective.algo to orpo");
  refuse_if(!objective.needs_pairs(), "objective.label_smoothing", with_algo,
            "set objective.algo to dpo or orpo");
  refuse_if(objective.algo == "orpo" && objective.orpo_lambda == 0, "objective.label_smoothing",
            "with objective.orpo_lambda 0", "raise that");
  refuse_if(objective.algo == "dpo" && objective.prompt_loss.value_or(false), "objective.prompt_loss",
            with_algo, "set objective.algo to orpo or sft");
  for (const char* key : {"training.adam_beta1", "training.adam_beta2", "training.adam_epsilon"}) {
    refuse_if(training.optimizer != "adamw", key, "with training.optimizer sgd",
              "set training.optimizer to adamw");
  }
  refuse_if(training.lr_scheduler == "constant", "training.min_lr_ratio",
            "with training.lr_scheduler constant", "set training.lr_scheduler to linear or cosine");
  refuse_if(training.warmup_steps.has_value(), "training.warmup_ratio", "beside training.warmup_steps",
            "remove that");
  refuse_if(!data.eval.empty(), "data.eval_fraction", "beside data.eval", "set data.eval to null");
  refuse_if(data.eval.empty() && data.eval_fraction == 0, "output.eval_steps", "with nothing to evaluate",
            "set data.eval or data.eval_fraction");
}

}  // namespace

void check_consistency(const Config& config) {
  if (config.model.path.empty()) throw InputError("model.path is required: a model's folder or its hub id");
  if (config.data.train.empty()) throw InputError("data.train is required: a JSONL file of training rows");
  if (config.data.max_prompt_length >= config.data.max_length) {
    throw InputError("data.max_prompt_length leaves no room for an answer; set it below data.max_length, {}",
                     config.data.max_length);
  }
  const Columns& columns = config.data.columns;
  const std::multiset<std::string> names{columns.prompt, columns.system,
                                         columns.chosen.empty() ? "chosen" : columns.chosen,
                                         columns.rejected.empty() ? "rejected" : columns.rejected};
  for (const std::string& name : names) {
    if (!name.empty() && names.count(name) > 1)
      throw InputError("data.columns uses \"{}\" twice; each part needs a column of its own", name);
  }
  refuse_idle_settings(config);
  derive_batch_size(config.training);
}

}  // namespace prefopt
