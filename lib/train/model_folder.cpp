#include "train/model_folder.h"

#include "model/peft_config.h"

namespace prefopt {
namespace {

Json read_config(const ModelSource& source) {
  if (!source.find("config.json") && source.find(kAdapterConfig)) {
    throw InputError(
        "{} is an adapter; name it in model.adapter beside its base model, or make a model of it with "
        "`prefopt export --merge`",
        source.name());
  }
  return read_json_object(source.require("config.json"));
}

}  // namespace

ModelFolder::ModelFolder(const std::string& name, const std::string& revision, int64_t max_length)
    : source(name, revision, HubSettings::from_environment()),
      config(read_config(source)),
      spec(in_json_file(source.folder() / "config.json",
                        [&] { return parse_model_spec(config, max_length); })) {}

AdapterFolder::AdapterFolder(const std::string& name)
    : source(name, "main", HubSettings::from_environment(), kAdapterConfig),
      config(read_json_object(source.require(kAdapterConfig))) {}

AdapterSpec AdapterFolder::spec_for(const ModelSpec& model) const {
  return in_json_file(source.folder() / kAdapterConfig, [&] { return parse_peft_config(config, model); });
}

SmallFiles model_files(const ModelFolder& model, SmallFiles tokenizer_files, const StoredType& type) {
  SmallFiles files = std::move(tokenizer_files);
  // Only the dtype changes: transformers 4 silently takes a default for a field in the newer spelling.
  Json config = model.config;
  if (config.contains("dtype")) config["dtype"] = type.in_config;
  if (config.contains("torch_dtype") || !config.contains("dtype")) config["torch_dtype"] = type.in_config;
  files["config.json"] = dump_json(config, 2) + "\n";
  if (const auto path = model.source.find("generation_config.json"))
    files["generation_config.json"] = dump_json(read_json_object(*path), 2) + "\n";
  return files;
}

SmallFiles adapter_files(const AdapterSpec& adapter, const ModelFolder& base, SmallFiles tokenizer_files) {
  // The commit, or the whole path, so that it is later put on the very model that it was trained on.
  const std::string commit = base.source.commit();
  const std::string name =
      commit.empty() ? fs::absolute(base.source.folder()).lexically_normal().string() : base.source.name();
  tokenizer_files[kAdapterConfig] = dump_json(peft_config(adapter, name, commit), 2) + "\n";
  return tokenizer_files;
}

void write_folder(const fs::path& partial, const fs::path& folder, const SmallFiles& files,
                  const Layout& layout, const TensorSupply& values, Weights kind, const StoredType& type) {
  try {
    fs::create_directories(partial);
    for (const auto& [name, content] : files) write_file(partial / name, content);
    save_weights(layout, values, kind, type, partial);
    File(partial, File::Mode::read).sync();
    publish(partial, folder);
  } catch (const std::runtime_error&) {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
    throw;
  }
}

}  // namespace prefopt
