#include "model/adapter/peft_config.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/text/unicode.h"
#include "config/limits.h"
#include "data/text/tokenizers/pattern.h"

namespace prefopt {
namespace {

constexpr std::array kSelectionKeys{"target_modules", "target_parameters", "exclude_modules",
                                    "layers_to_transform", "layers_pattern"};

/// Matches module names as PEFT does: a list holds suffixes, and a string is a regex for the whole name.
std::function<bool(const std::string&)> matcher(const Json& names) {
  if (names.is_string() && names != "all-linear") {
    return [pattern = Pattern::regex("\\A(?:" + names.get<std::string>() + ")\\z")](
               const std::string& module) { return pattern.cut(module).front().matched; };
  }
  std::set<std::string> listed;
  if (!names.is_string()) listed.insert(names.begin(), names.end());
  return [listed, is_all = names.is_string()](const std::string& module) {
    for (size_t start = 0; start != std::string::npos;) {
      if (listed.contains(module.substr(start))) return true;
      if (start = module.find('.', start); start != std::string::npos) ++start;
    }
    return is_all;
  };
}

/// PEFT wraps the module of experts once for each of its adapted parameters, the first innermost.
void name_wrappers(std::vector<AdapterSpec::Module>& modules) {
  for (auto module = modules.begin(); module != modules.end(); ++module) {
    if (module->experts == 0) continue;
    module->wrapper = module->name.substr(0, module->name.rfind('.'));
    if (module + 1 != modules.end() && module[1].name.starts_with(module->wrapper + "."))
      module->wrapper += ".base_layer";
  }
}

bool is_off(const Json& value) { return value.empty() || value == false || value == "none"; }

void refuse_unimplemented_adapter(const Json& config) {
  if (member(config, "peft_type") != "LORA")
    throw InputError("the peft_type {} is not supported (supported: LORA)",
                     excerpt(member(config, "peft_type").dump()));
  const auto refuse = [&](const std::string& key) {
    throw InputError(
        "\"{}\": {} is not supported; merge the adapter with PEFT, and name the result in model.path", key,
        excerpt(config[key].dump()));
  };
  // PEFT's variants each add a key that is off by default, so any other key that is on may change the maths.
  constexpr std::array<std::string_view, 19> kUnderstood{"modules_to_save",
                                                         "modules_to_tie",
                                                         "peft_type",
                                                         "peft_version",
                                                         "task_type",
                                                         "auto_mapping",
                                                         "base_model_name_or_path",
                                                         "revision",
                                                         "inference_mode",
                                                         "r",
                                                         "lora_alpha",
                                                         "lora_dropout",
                                                         "use_rslora",
                                                         "init_lora_weights",
                                                         "megatron_core",
                                                         "qalora_group_size",
                                                         "runtime_config",
                                                         "eva_config",
                                                         "ensure_weight_tying"};
  for (const auto& [key, value] : config.items()) {
    const auto lists_key = [&](const auto& keys) { return std::ranges::find(keys, key) != keys.end(); };
    if (!is_off(value) && !lists_key(kUnderstood) && !lists_key(kSelectionKeys)) refuse(key);
  }
  // The other initialisations, such as PiSSA, also change the base model's weights.
  const Json& start = member(config, "init_lora_weights");
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal")
    refuse("init_lora_weights");
  if (!is_reward_adapter(config) && member_or<std::string>(config, "task_type", "CAUSAL_LM") != "CAUSAL_LM")
    refuse("task_type");
}

/// Refuses expert factors in an older tool's layout. With square matrices, no shape check would notice.
void refuse_other_expert_layouts(const Json& config, const AdapterSpec& adapter, const ModelSpec& model) {
  constexpr const char* kAdvice =
      "merge it with the versions of PEFT and transformers that wrote it, and name the result in model.path";
  const auto version = member_or<std::string>(config, "peft_version", "");
  if (adapter.adapts_experts() && (version.starts_with("0.17") || version.starts_with("0.18")))
    throw InputError("PEFT {} wrote this, and up to 0.18 it exchanged the A and B factors of experts; {}",
                     excerpt(version), kAdvice);
  if (model.has_experts && adapter.modules.empty() &&
      matcher(member(config, "target_modules"))("mlp.experts.0.down_proj"))
    throw InputError(
        "this adapter has factors for each expert, as transformers 4 wrote them, which prefopt does not "
        "read; {}",
        kAdvice);
}

std::vector<AdapterSpec::Copy> parse_copies(const Json& config, const ModelSpec& model) {
  std::vector<std::string> names;
  for (const Json& name : member(config, "modules_to_save")) {
    // PEFT lists the heads of all kinds of classifier, and TRL's configs also list `lm_head`.
    if (!model.head.has_reward_head() ||
        (name != "classifier" && name != "pre_classifier" && name != "lm_head"))
      names.push_back(name.get<std::string>());
  }
  // PEFT saves a tied copy under both names.
  if (!names.empty() && model.head.is_tied() && member_or(config, "ensure_weight_tying", false))
    names.insert(names.end(), {"embed_tokens", "lm_head"});
  try {
    return select_copies(names, model);
  } catch (const InputError& error) {
    throw InputError(
        "\"modules_to_save\": {}; merge the adapter with PEFT, and name the result in model.path",
        error.what());
  }
}

}  // namespace

std::vector<AdapterSpec::Module> select_modules(const Json& selection, const ModelSpec& model) {
  const auto is_target = matcher(member(selection, "target_modules"));
  const auto is_target_parameter = matcher(member(selection, "target_parameters"));
  const auto is_excluded = matcher(member(selection, "exclude_modules"));
  const Json& layers = member(selection, "layers_to_transform");
  std::vector<AdapterSpec::Module> modules = adaptable_modules(model);
  std::erase_if(modules, [&](const AdapterSpec::Module& module) {
    if (module.experts > 0) return !is_target_parameter(module.name);
    const bool in_layers = layers.empty() || std::ranges::any_of(layers, [&](const Json& layer) {
                             return layer.is_number_integer() &&
                                    module.name.starts_with(model.layer_prefix(layer.get<int64_t>()));
                           });
    return !is_target(module.name) || is_excluded(module.name) || !in_layers;
  });
  name_wrappers(modules);
  return modules;
}

bool is_reward_adapter(const Json& config) { return member(config, "task_type") == "SEQ_CLS"; }

AdapterSpec parse_peft_config(const Json& config, const ModelSpec& model) {
  refuse_unimplemented_adapter(config);
  if (is_reward_adapter(config) != model.head.has_reward_head()) {
    throw InputError("{}",
                     is_reward_adapter(config)
                         ? "this is a reward model's adapter; set objective.algo=reward to train it further"
                         : "this is a language model's adapter; merge it with `prefopt export --merge`, and "
                           "train a reward model from the result");
  }
  AdapterSpec adapter;
  adapter.rank = member_or<int64_t>(config, "r", 8);
  adapter.alpha = member_or(config, "lora_alpha", 8.0);
  adapter.rslora = member_or(config, "use_rslora", false);
  adapter.dropout = member_or(config, "lora_dropout", 0.0);
  if (adapter.rank < 1 || adapter.rank > kMostLoraRank)
    throw InputError("\"r\" is {}; expected 1 to {}", adapter.rank, kMostLoraRank);
  for (const char* key : kSelectionKeys) {
    if (!member(config, key).is_null()) adapter.selection[key] = config[key];
  }
  adapter.modules = select_modules(adapter.selection, model);
  refuse_other_expert_layouts(config, adapter, model);
  if (adapter.modules.empty()) {
    throw InputError(
        "\"target_modules\" names no projection of this {} model; use the adapter's own base model",
        model.model_type);
  }
  adapter.copies = parse_copies(config, model);
  return adapter;
}

Json peft_config(const AdapterSpec& adapter, const std::string& base_model, const std::string& revision) {
  const auto whole_alpha = static_cast<int64_t>(adapter.alpha);
  Json config{{"peft_type", "LORA"},
              {"task_type", adapter.copy_of(kRewardHead) != nullptr ? "SEQ_CLS" : "CAUSAL_LM"},
              {"base_model_name_or_path", base_model},
              {"revision", revision.empty() ? Json() : Json(revision)},
              {"r", adapter.rank},
              {"lora_alpha",
               static_cast<double>(whole_alpha) == adapter.alpha ? Json(whole_alpha) : Json(adapter.alpha)},
              {"use_rslora", adapter.rslora},
              {"lora_dropout", adapter.dropout},
              {"bias", "none"},
              {"inference_mode", true}};
  config.update(adapter.selection);
  for (const AdapterSpec::Copy& copy : adapter.copies)
    config["modules_to_save"].push_back(copy.name.substr(copy.name.rfind('.') + 1));
  return config;
}

}  // namespace prefopt
