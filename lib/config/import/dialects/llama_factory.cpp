// LLaMA-Factory's configs. They name data sets by their keys in a `dataset_info.json`, which is read too.
#include "base/text/unicode.h"
#include "config/import/common.h"
#include "config/import/training_arguments.h"

namespace prefopt::foreign {
namespace {

constexpr auto kFactoryCopied = std::to_array<Rule>({
    {"model_name_or_path", "model.path"},
    {"model_revision", "model.revision"},
    {"ref_model", "model.reference"},
    {"cutoff_len", "data.max_length", "2048",
     "prefopt cuts a long prompt's start before it cuts an answer's end"},
    {"val_size", "data.eval_fraction"},
    {"max_samples", "data.max_rows", "",
     "it counts the rows of each data set there, and of all together here"},
    {"learning_rate", "training.learning_rate", "5e-5"},
    {"early_stopping_steps", "training.early_stopping"},
});

constexpr auto kFactoryConverted = std::to_array<Rule>({
    {"adapter_name_or_path", "model.adapter"},
    {"stage pref_loss", "objective.algo"},
    {"pref_beta", "objective.beta"},
    {"pref_ftx", "objective.sft_weight"},
    {"eval_dataset", "data.eval"},
    {"mask_history", "data.train_on"},
    {"enable_thinking", "data.template_arguments"},
    {"lora_target", "lora.targets"},
    {"quantization_bit", "model.quantization"},
});

constexpr std::string_view kFactoryIncidental =
    "plot_loss overwrite_cache tokenized_path cache_dir flash_attn enable_liger_kernel use_unsloth* "
    "*swanlab* preprocessing_batch_size include_* ray_* *_max_pixels disable_gradient_checkpointing";

constexpr Rule kFactoryBeta{"pref_beta", "objective.beta", "0.1"};
constexpr Rule kFactoryNll{"pref_ftx", "objective.sft_weight"};
constexpr auto kFactoryObjectives = std::to_array<ObjectiveRules>({
    {"sft", "sft", {{{"train_on_prompt", "objective.prompt_loss"}}}},
    {"rm", "reward"},
    {"sigmoid", "dpo", {{kFactoryBeta, kFactoryNll, {"dpo_label_smoothing", "objective.label_smoothing"}}}},
    {"hinge", "hinge", {{kFactoryBeta, kFactoryNll}}},
    {"ipo", "ipo", {{kFactoryBeta, kFactoryNll}}},
    {"orpo",
     "orpo",
     {{{"pref_beta", "objective.orpo_lambda"},
       kFactoryNll,
       {"train_on_prompt", "objective.prompt_loss", "false"}}}},
    {"simpo", "simpo", {{kFactoryBeta, kFactoryNll, {"simpo_gamma", "objective.simpo_gamma"}}}},
    {"kto",
     "kto",
     {{kFactoryBeta,
       kFactoryNll,
       {"kto_chosen_weight", "objective.desirable_weight"},
       {"kto_rejected_weight", "objective.undesirable_weight"}}}},
});

/// Takes a key's value as names, from a list or from comma-separated text.
std::vector<std::string> names_under(Translation& translation, std::string_view key) {
  const YAML::Node node = translation.take(key);
  std::vector<std::string> names =
      node.IsScalar() ? split_names(replace_all(node.Scalar(), ",", " ")) : words_of(node);
  std::erase(names, "");
  return names;
}

/// Finds `dataset_info.json` from the working directory, or else from a folder above the config, where
/// LLaMA-Factory is usually run.
std::optional<fs::path> find_dataset_info(const std::string& config, const std::string& folder) {
  fs::path wanted = expand_home(folder) / "dataset_info.json";
  std::error_code unreadable;
  if (fs::is_regular_file(wanted, unreadable)) return wanted;
  for (fs::path above = fs::absolute(expand_home(config)); above != above.root_path();) {
    above = above.parent_path();
    if (fs::is_regular_file(above / wanted, unreadable)) return above / wanted;
  }
  return std::nullopt;
}

Columns columns_of_info(const Json& entry) {
  const Json& stated = member(entry, "columns");
  const Role conversation = member_or(entry, "ranking", false) ? Role::prompt : Role::completion;
  Columns named;
  for (const auto& [key, role] : {std::pair{"messages", conversation},
                                  {"prompt", Role::prompt},
                                  {"query", Role::prompt},
                                  {"response", Role::completion},
                                  {"chosen", Role::chosen},
                                  {"rejected", Role::rejected},
                                  {"kto_tag", Role::label},
                                  {"system", Role::system},
                                  {"history", Role::history},
                                  {"tools", Role::tools}}) {
    const auto name = member_or<std::string>(stated, key, "");
    if (name.empty() || is_usual_conversation(name)) continue;
    if (std::string_view(key) == "query" && !named.names.contains(role)) named.names[role] = {"instruction"};
    named.names[role].push_back(name);
  }
  return named;
}

/// The Source for an entry of `dataset_info.json`. Throws an InputError if it cannot be imported.
Source source_of_info(const Json& info, const std::string& name, const fs::path& folder) {
  const Json& entry = member(info, name);
  if (!entry.is_object()) throw InputError("dataset_info.json has no \"{}\"", excerpt(name));
  for (const char* medium : {"images", "videos", "audios"}) {
    if (member(entry, "columns").contains(medium))
      throw InputError("{} has {}, and prefopt trains on text", excerpt(name), medium);
  }
  const auto text = [&](const char* key, const char* fallback = "") {
    return member_or<std::string>(entry, key, fallback);
  };
  Source source;
  if (!text("hf_hub_url").empty()) {
    source = source_named(text("hf_hub_url"), text("split", "train"), text("subset"));
    if (!text("folder").empty()) source.path += "/" + text("folder");
  } else if (!text("file_name").empty()) {
    source.path = folder / text("file_name");
  } else {
    throw InputError("{} is neither a file nor on Hugging Face's hub", excerpt(name));
  }
  if (const auto rows = member_or<int64_t>(entry, "num_samples", 0); rows > 0) source.rows = rows;
  if (const Columns named = columns_of_info(entry); !named.names.empty()) source.columns = named;
  return source;
}

void convert_factory_sources(Translation& translation, const char* key, std::string_view ours) {
  const std::string folder = translation.word("dataset_dir", "data");
  const std::vector<std::string> names = names_under(translation, key);
  if (names.empty()) return;
  const auto path = find_dataset_info(translation.file, folder);
  if (!path)
    return translation.lose(
        key,
        fmt::format("{}/dataset_info.json is not here; import from where you ran LLaMA-Factory", folder));
  try {
    const Json info = read_json_object(*path);
    std::vector<Source> all;
    for (const std::string& name : names) all.push_back(source_of_info(info, name, path->parent_path()));
    set_sources(translation, ours, all, key);
  } catch (const InputError& error) {
    translation.lose(key, error.what());
  }
}

void convert_factory_adapter(Translation& translation) {
  constexpr Rule kStart{"adapter_name_or_path", "model.adapter", "",
                        "the reference has the adapter here, and lacks it there"};
  if (const YAML::Node start = translation.take(kStart.theirs);
      start.IsScalar() && start.Scalar().find(',') != std::string::npos) {
    translation.lose(
        kStart.theirs,
        "prefopt takes one adapter; merge the others into the model with `prefopt export --merge`");
  } else {
    translation.copy(kStart);
  }
  const std::string kind = translation.word("finetuning_type", "lora");
  if (kind == "full") return;
  if (kind != "lora")
    throw InputError("{} has the finetuning_type {}, which prefopt does not have; choose lora or full",
                     translation.file, excerpt(kind));
  translation.copy({"lora_rank", "lora.rank", "8"});
  translation.set("lora.alpha",
                  translation.real("lora_alpha", 2.0 * static_cast<double>(translation.config().lora.rank)),
                  "lora_alpha");
  translation.copy({"use_rslora", "lora.rslora"});
  for (const auto& [key, ours] :
       {std::pair{"lora_target", "lora.targets"}, {"additional_target", "lora.modules_to_save"}}) {
    if (const auto names = names_under(translation, key); !names.empty() && names[0] != "all")
      translation.set(ours, YAML::Node(names), key);
  }
  const std::optional<Algo> algo = translation.config().objective.algo;
  import_dropout(translation, algo != Algo::sft && algo != Algo::reward);
  if (const double bits = translation.real("quantization_bit", 0); bits == 4) {
    translation.take("double_quantization");
    if (translation.word("quantization_method", "bnb") != "bnb")
      translation.lose("quantization_method", "prefopt quantises as bitsandbytes does");
    import_nf4(translation, "quantization_bit", "quantization_type");
  } else if (bits != 0) {
    translation.lose("quantization_bit", "prefopt quantises only to 4 bits");
  }
}

void convert_llama_factory(Translation& translation) {
  const std::string stage = translation.word("stage", "sft");
  import_objective(translation, translation.has("pref_loss") && stage == "dpo" ? "pref_loss" : "stage",
                   stage == "dpo" ? translation.word("pref_loss", "sigmoid") : stage, kFactoryObjectives);
  if (stage == "sft")
    translation.set("data.train_on", translation.flag("mask_history", false) ? "last" : "all",
                    "mask_history");
  if (translation.has("enable_thinking"))
    translation.set(
        "data.template_arguments",
        YAML::Load(fmt::format("{{enable_thinking: {}}}", translation.flag("enable_thinking", true))),
        "enable_thinking");
  convert_factory_adapter(translation);

  convert_factory_sources(translation, "dataset", "data.train");
  convert_factory_sources(translation, "eval_dataset", "data.eval");
  translation.set("data.as_chat", true, "");
  translation.ignore("template", "prefopt takes the tokenizer's, unless model.chat_template names a file");

  import_batch(translation, "per_device_train_batch_size", 8, "gradient_accumulation_steps");
  import_schedule(translation);
  import_precision(translation, translation.flag("pure_bf16", false));
  import_evaluation(translation);
  import_best_model(translation);
  import_sharding(translation);
  import_offload(translation);
}

}  // namespace

Dialect llama_factory() {
  return {"llama-factory",
          "LLaMA-Factory",
          kFactoryCopied,
          kFactoryConverted,
          kFactoryIncidental,
          convert_llama_factory,
          "finetuning_type cutoff_len pref_loss pref_beta lora_target",
          true};
}

}  // namespace prefopt::foreign
