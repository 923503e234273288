#include "saved/model_folder.h"

#include "base/os/text_file.h"
#include "model/adapter/peft_config.h"
#include "report/run_files.h"
#include "saved/base_location.h"
#include "train/privacy/ledger.h"

namespace prefopt {
namespace {

void refuse_run_folder(const ModelSource& source) {
  if (!source.commit().empty() || !is_run_folder(source.folder())) return;
  throw InputError("{} is a run's folder; name the model/ or adapter/ in it", source.name());
}

Json read_config(const ModelSource& source) {
  if (!source.find("config.json")) {
    refuse_run_folder(source);
    if (source.find(kAdapterConfig)) {
      throw InputError(
          "{} is an adapter; `prefopt export --merge` makes a model of it, and model.adapter trains it "
          "further",
          source.name());
    }
  }
  Json config = read_json_object(source.require("config.json"));
  // NVIDIA's checkpoints state their quantisation in a file of its own.
  if (const auto path =
          config.contains("quantization_config") ? std::nullopt : source.find("hf_quant_config.json")) {
    const Json stated = member(read_json_object(*path), "quantization");
    if (const Json& kind = member(stated, "quant_algo"); !kind.is_null())
      config["quantization_config"] = {
          {"quant_method", "modelopt"}, {"quant_algo", kind}, {"ignore", member(stated, "exclude_modules")}};
  }
  return config;
}

}  // namespace

ModelFolder::ModelFolder(const std::string& name, const std::string& revision, int64_t max_length)
    : ModelFolder(ModelSource(name, revision, HubSettings::from_environment()), max_length) {}

ModelFolder::ModelFolder(ModelSource its_source, int64_t max_length)
    : source(std::move(its_source)),
      config(read_config(source)),
      spec(in_json_file(source.folder() / "config.json",
                        [&] { return parse_model_spec(config, max_length); })) {}

void ModelFolder::grow_vocabulary(int64_t size, int64_t max_length) {
  if (size <= spec.vocabulary) return;
  if (spec.embedding.per_layer)
    throw InputError(
        "{} has an embedding for each layer, which cannot take new tokens; name its instruct version's "
        "template in model.chat_template",
        source.name());
  if (new_tokens.stored_rows == 0) new_tokens.stored_rows = spec.vocabulary;
  text_config(config)["vocab_size"] = size;
  spec = parse_model_spec(config, max_length);
}

Json ModelFolder::generation_config() const {
  const auto path = source.find("generation_config.json");
  return path ? read_json_object(*path) : Json::object();
}

Tokens ModelFolder::stop_tokens(TokenSpan endings) const {
  const Json generation = generation_config();
  const Json& stated = member(generation, "eos_token_id");
  const Json whole = with_defaults(*spec.family, config);
  Tokens tokens;
  for (const Json& id : stated.is_null() ? member(whole, "eos_token_id") : stated) {
    if (!id.is_number_integer())
      throw InputError("{}: eos_token_id must be a token's id or a list of them", source.name());
    tokens.push_back(id.get<Token>());
  }
  for (const Token id : endings) {
    if (id < spec.vocabulary && std::ranges::count(tokens, id) == 0) tokens.push_back(id);
  }
  return tokens;
}

AdapterFolder::AdapterFolder(const std::string& name)
    : source(name, "main", HubSettings::from_environment(), kAdapterConfig) {
  if (!source.find(kAdapterConfig)) refuse_run_folder(source);
  config = read_json_object(source.require(kAdapterConfig));
  base = Notes::read(source).base;
}

bool AdapterFolder::fits(const WeightFiles& weights, const Layout& layout) const {
  if (!base.digest.empty()) return base.digest == weights.digest(layout);
  return base.fingerprint.empty() || base.fingerprint == weights.fingerprint(layout);
}

AdapterSpec AdapterFolder::spec_for(const ModelSpec& model) const {
  return in_json_file(source.folder() / kAdapterConfig, [&] { return parse_peft_config(config, model); });
}

SmallFiles with_ledger(SmallFiles files, const fs::path& folder) {
  if (fs::exists(folder / kLedger)) files[kLedger] = read_text(folder / kLedger, size_t{1} << 24);
  return files;
}

SmallFiles model_files(const ModelFolder& model, SmallFiles tokenizer_files, const StoredType& type,
                       TokenSpan endings, bool keeps_mxfp4) {
  SmallFiles files = std::move(tokenizer_files);
  // Only the dtype changes: transformers 4 silently takes a default for a field in the newer spelling.
  Json config = model.config;
  config.erase("auto_map");  // The Python files that it names are not needed, and not copied.
  if (!keeps_mxfp4) {        // All other weights are saved decoded.
    config.erase("quantization_config");
    text_config(config).erase("quantization_config");
  }
  const auto restate = [&](Json& part) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (part.contains(key)) part[key] = type.in_config;
    }
  };
  restate(config);
  restate(text_config(config));
  if (!config.contains("dtype")) config["torch_dtype"] = type.in_config;
  for (const char* name :
       {"preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"}) {
    if (const auto path = model.spec.is_multimodal() ? model.source.find(name) : std::nullopt)
      files[name] = dump_json(read_json_object(*path), 2) + "\n";
  }
  files["config.json"] = dump_json(config, 2) + "\n";
  if (model.spec.head.has_reward_head()) return files;
  Json generation = model.generation_config();
  if (const Tokens stops = model.stop_tokens(endings); stops != model.stop_tokens())
    generation["eos_token_id"] = stops;
  if (!generation.empty()) files["generation_config.json"] = dump_json(generation, 2) + "\n";
  return files;
}

SmallFiles adapter_files(const AdapterSpec& adapter, const ModelFolder& base, SmallFiles tokenizer_files) {
  tokenizer_files[kAdapterConfig] =
      dump_json(peft_config(adapter, published_name(base.source), base.source.commit()), 2) + "\n";
  return tokenizer_files;
}

void write_folder(const fs::path& partial, const fs::path& folder, const SmallFiles& files,
                  const Layout& layout, const TensorSupply& values, Weights kind, const StoredType& type,
                  const SourceTensors& inherited) {
  write_folder_atomically(partial, folder, [&] {
    for (const auto& [name, content] : files) {
      fs::create_directories((partial / name).parent_path());
      write_file(partial / name, content);
    }
    save_weights(layout, values, kind, type, partial, kShardBytes, inherited);
  });
}

}  // namespace prefopt
