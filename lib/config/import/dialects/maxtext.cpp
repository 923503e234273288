// MaxText's DPO and ORPO. The defaults are those of its base.yml, and where that is read, of its dpo.yml.
#include "base/text/unicode.h"
#include "config/import/common.h"
#include "config/options/data_types.h"

namespace prefopt::foreign {
namespace {

constexpr auto kMaxTextCopied = std::to_array<Rule>({
    {"dpo.algo algo", "objective.algo"},
    {"dpo.dpo_label_smoothing dpo_label_smoothing", "objective.label_smoothing"},
    {"max_target_length", "data.max_length", "2048"},
    {"dpo.max_prompt_length max_prompt_length", "data.max_prompt_length"},
    {"train_data_columns", "data.columns"},
    {"enable_data_shuffling", "data.shuffle"},
    {"data_shuffle_seed", "training.seed", "", "the same seed gives another order of the rows"},
    {"learning_rate", "training.learning_rate", "3e-5"},
    {"lr_schedule_type", "training.lr_scheduler", "cosine"},
    {"warmup_steps_fraction", "training.warmup_ratio", "0.1"},
    {"learning_rate_final_fraction cosine_learning_rate_final_fraction", "training.min_lr_ratio", "0.1"},
    {"opt_type", "training.optimizer"},
    {"adam_b1", "training.adam_beta1"},
    {"adam_b2", "training.adam_beta2", "0.95"},
    {"adam_eps", "training.adam_epsilon"},
    {"adam_weight_decay", "training.weight_decay", "0.1", "prefopt does not decay norms and biases"},
    {"gradient_clipping_threshold", "training.max_grad_norm"},
    {"checkpoint_period", "output.save_steps"},
    {"max_num_checkpoints_to_keep", "output.keep_checkpoints"},
    {"log_period", "output.log_steps"},
});

constexpr auto kMaxTextConverted = std::to_array<Rule>({
    {"use_dpo", "objective.algo"},
    {"dpo_beta", "objective.beta"},
    {"model_name load_parameters_path", "model.path", "", "it is a Hugging Face folder or hub id"},
    {"tokenizer_path", "model.tokenizer"},
    {"hf_path hf_train_files", "data.train"},
    {"hf_eval_files hf_eval_split", "data.eval"},
    {"eval_data_columns", "data.columns"},
    {"per_device_batch_size", "training.batch_size"},
    {"steps", "training.max_steps"},
    {"num_epoch", "training.epochs"},
    {"eval_interval", "output.eval_steps"},
    {"base_output_directory", "output.dir"},
});

constexpr std::string_view kMaxTextIncidental =
    "use_dpo *goodput* enable_checkpointing async_checkpointing profiler* *tensorboard* hf_access_token "
    "tokenizer_type eval_per_device_batch_size ici_* dcn_* scan_layers remat_policy attention hardware "
    "dataset_type weight_dtype";

/// MaxText's model names and their hub ids, for the architectures that prefopt supports.
constexpr auto kModels = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"qwen3-0.6b", "Qwen/Qwen3-0.6B"},
    {"qwen3-4b", "Qwen/Qwen3-4B"},
    {"qwen3-8b", "Qwen/Qwen3-8B"},
    {"qwen2.5-1.5b", "Qwen/Qwen2.5-1.5B-Instruct"},
    {"qwen2.5-7b", "Qwen/Qwen2.5-7B-Instruct"},
    {"llama3.1-8b", "meta-llama/Llama-3.1-8B"},
    {"llama3.1-8b-Instruct", "meta-llama/Llama-3.1-8B-Instruct"},
    {"mistral-7b", "mistralai/Mistral-7B-v0.1"},
    {"olmo3-7b", "allenai/Olmo-3-7B-Instruct"},
});

void convert_model(Translation& translation) {
  const auto* known = std::ranges::find(kModels, translation.word("model_name"),
                                        [](const auto& entry) { return entry.first; });
  if (known != kModels.end()) {
    translation.set("model.path", known->second, "model_name");
    translation.note(
        "model_name is only an architecture; check that model.path has the weights that you mean");
  } else {
    translation.ignore("model_name",
                       "it names an architecture, and prefopt needs a Hugging Face model's weights");
  }
  translation.lose(
      "load_parameters_path",
      "prefopt reads Hugging Face weights; convert it with MaxText, and name the result in model.path");
  const std::string tokenizer = translation.word("tokenizer_path");
  if (source_named(tokenizer, "").is_on_hub() && tokenizer.find("/tokenizer") == std::string::npos) {
    translation.set("model.tokenizer", tokenizer, "tokenizer_path");
  } else {
    translation.lose(
        "tokenizer_path",
        "it is no hub id; the model's own tokenizer is used, unless model.tokenizer names a folder");
  }
  if (translation.word("dtype", "bfloat16") == "float32")
    translation.set("training.precision", "fp32", "dtype");
}

void convert_data(Translation& translation) {
  const std::string name = translation.word("hf_path");
  const std::string subset = translation.word("hf_name");
  const std::string folder = translation.word("hf_data_dir");
  const auto find = [&](const char* files_key, const std::string& split) {
    const std::string files = translation.word(files_key);
    Source source = source_named(name, files.empty() ? split : "", files.empty() ? subset : "");
    const bool is_loader = name.find('/') == std::string::npos;  // "json", "parquet"
    if (!folder.empty()) source.path = is_loader ? folder : source.path + "/" + folder;
    if (!files.empty()) source.path = is_loader && folder.empty() ? files : source.path + "/" + files;
    return source;
  };
  if (const Source train = find("hf_train_files", translation.word("train_split", "train"));
      !train.path.empty())
    set_sources(translation, "data.train", {train}, "hf_train_files hf_path");
  const bool evaluates = translation.has("hf_eval_files hf_eval_split");
  Source eval = find("hf_eval_files", translation.word("hf_eval_split"));
  const YAML::Node stated = translation.take("eval_data_columns");
  if (const auto own = columns().read(stated);
      !stated.IsNull() && own && columns().write(*own) != columns().write(translation.config().data.columns))
    eval.columns = own;
  if (eval.path.empty()) translation.ignore("hf_eval_split", "the file names no data set");
  if (evaluates && !eval.path.empty())
    set_sources(translation, "data.eval", {eval}, "hf_eval_files hf_eval_split");
  import_positive(translation, "output.eval_steps", "eval_interval");
  translation.lose(
      "eval_steps",
      "it counts an evaluation's batches, and prefopt evaluates all of data.eval, or a source's `rows`; "
      "output.eval_steps is eval_interval");
}

void convert_maxtext(Translation& translation) {
  if (const fs::path base = translation.word("base_config", "base.yml");
      base.filename() != "base.yml" && base.filename() != "dpo.yml")
    translation.lose("base_config", "that file is not read, and the defaults here are base.yml's");
  const bool is_orpo = translation.config().objective.algo == Algo::orpo;
  const Rule beta{"dpo.dpo_beta dpo_beta", "objective.beta"};
  const Rule lambda{"dpo.orpo_lambda orpo_lambda", "objective.orpo_lambda"};
  translation.copy(is_orpo ? lambda : beta);
  translation.ignore((is_orpo ? beta : lambda).theirs, "this objective does not have it");
  if (!is_orpo && translation.has("dpo_beta"))
    translation.note(
        "dpo_beta: the MaxText that had it outside a `dpo:` section multiplied by it twice; square it to "
        "match that");
  convert_model(translation);
  convert_data(translation);
  import_batch(translation, "per_device_batch_size", 12, "gradient_accumulation_steps");
  import_positive(translation, "training.max_steps", "steps");
  translation.copy({"num_epoch", "training.epochs"});
  if (translation.config().training.max_steps)
    translation.note(
        "steps: prefopt goes over the data again until it has taken them all, where MaxText stops after "
        "num_epoch");
  if (translation.real("learning_rate_schedule_steps", -1) > 0)
    translation.lose("learning_rate_schedule_steps", "prefopt's schedule always spans the run");
  const fs::path folder = translation.word("base_output_directory", "runs");
  const bool is_remote = folder.string().find("://") != std::string::npos;
  if (is_remote) translation.ignore("base_output_directory", "output.dir is a local folder");
  if (const std::string run = translation.word("run_name"); !run.empty()) {
    translation.set("output.dir", ((is_remote ? "runs" : folder) / run).string(), "run_name");
  } else if (!is_remote && translation.has("base_output_directory")) {
    translation.set("output.dir", folder.string(), "base_output_directory");
  }
}

}  // namespace

bool inherit_maxtext_dpo(Settings& settings) {
  const auto base = settings.values.find("base_config");
  std::string file = base != settings.values.end() && base->second.IsScalar() ? base->second.Scalar() : "";
  for (const std::string& word : split_names(settings.program)) {
    if (word.ends_with(".yml") || word.ends_with(".yaml")) file = word;
  }
  const bool runs_maxtext = to_lower(settings.program).find("maxtext") != std::string::npos;
  if (!runs_maxtext && base == settings.values.end()) return false;
  const bool runs_dpo = settings.program.find("train_dpo") != std::string::npos;
  if (file.empty() ? !runs_dpo : fs::path(file).filename() != "dpo.yml") return false;

  std::erase_if(settings.unread,
                [&](const std::string& line) { return !file.empty() && line.starts_with(excerpt(file)); });
  settings.unread.emplace_back(
      "MaxText's dpo.yml; its settings of August 2026 stand for those that are not stated");
  const YAML::Node inherited = YAML::Load(
      "{per_device_batch_size: 2, steps: 10, max_target_length: 512, eval_interval: 5, model_name: "
      "qwen3-0.6b, hf_path: Anthropic/hh-rlhf, train_data_columns: [chosen, rejected], eval_data_columns: "
      "[chosen, rejected], hf_eval_split: test, gradient_clipping_threshold: 10, learning_rate: 5.0e-7}");
  for (const auto& entry : inherited) {
    if (!settings.values.contains(entry.first.Scalar())) settings.put(entry.first.Scalar(), entry.second);
  }
  return true;
}

Dialect maxtext() {
  return {"maxtext", "MaxText", kMaxTextCopied, kMaxTextConverted, kMaxTextIncidental, convert_maxtext};
}

}  // namespace prefopt::foreign
