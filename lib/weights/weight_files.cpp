#include "weights/weight_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/progress.h"
#include "base/unicode.h"

namespace prefopt {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr const char* kHead = "lm_head.weight";
constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr std::string_view kMismatchAdvice =
    "the weights and config.json are not of one model; copy both again";

using Owners = std::map<std::string, const SafetensorsReader*>;

std::vector<SafetensorsReader> open_files(const ModelSource& source) {
  std::vector<SafetensorsReader> files;
  if (const auto single = source.find(kSingleFile)) {
    files.emplace_back(*single);
  } else if (const auto index = source.find(kIndexFile)) {
    const auto content = read_json_object<LargeJson>(*index);
    std::set<std::string> names;
    in_json_file(*index, [&] {
      for (const LargeJson& name : content.at("weight_map")) names.insert(name.get<std::string>());
    });
    for (const std::string& name : names) files.emplace_back(source.require(name));
  } else {
    throw InputError("{} has neither {} nor {}, and no other format is read{}", source.name(), kSingleFile,
                     kIndexFile, source.missing_advice());
  }
  return files;
}

Owners match_tensors(const std::vector<SafetensorsReader>& files, const Layout& layout,
                     const std::string& model) {
  Owners owners;
  for (const SafetensorsReader& file : files) {
    for (const auto& [name, entry] : file.entries()) {
      if (!owners.emplace(name, &file).second) {
        throw InputError("{}: {} is also in {}; copy the model again", file.path().string(), name,
                         owners[name]->path().string());
      }
      const Parameter* parameter = layout.find(name);
      if (parameter == nullptr && name == kHead) parameter = layout.find(kEmbedding);
      if (parameter == nullptr && name.ends_with("rotary_emb.inv_freq"))
        continue;  // derived; older files store it
      if (parameter == nullptr) {
        throw InputError("{}: the model has no place for {}; {}", file.path().string(), excerpt(name),
                         kMismatchAdvice);
      }
      if (entry.shape != parameter->shape) {
        throw InputError("{}: {} has the shape {}, but config.json implies {}; {}", file.path().string(),
                         name, entry.shape, parameter->shape, kMismatchAdvice);
      }
    }
  }
  for (const Parameter& parameter : layout.parameters()) {
    if (!owners.contains(parameter.name))
      throw InputError("{}: no file holds {}; {}", model, parameter.name, kMismatchAdvice);
  }
  return owners;
}

/// A tied model's file may repeat the embedding as its head. If they differ, tying would change the model.
void check_tied_head(const SafetensorsReader& file, const at::Tensor& embedding) {
  const at::Tensor head = flat_zeros(embedding.numel());
  file.read(kHead, head);
  if (head.equal(embedding.view(-1).cpu())) return;
  throw InputError(
      "{}: {} differs from the embedding that config.json ties it to; set tie_word_embeddings to false",
      file.path().string(), kHead);
}

}  // namespace

StoredType load_weights(const ModelSource& source, const Parameters& parameters) {
  const Layout& layout = parameters.layout();
  const std::vector<SafetensorsReader> files = open_files(source);
  const Owners owners = match_tensors(files, layout, source.name());
  Progress progress("loading", std::ssize(layout.parameters()));
  for (int64_t done = 0; const Parameter& parameter : layout.parameters()) {
    owners.at(parameter.name)->read(parameter.name, parameters.master(parameter));
    progress.advance_to(++done);
  }
  if (layout.find(kHead) == nullptr && owners.contains(kHead))
    check_tied_head(*owners.at(kHead), parameters.master(*layout.find(kEmbedding)));
  parameters.refresh_copy();

  std::map<std::string, int64_t> sizes;
  for (const Parameter& parameter : layout.parameters()) {
    sizes[owners.at(parameter.name)->type_of(parameter.name).in_header] += parameter.size();
  }
  return StoredType::named(
             std::ranges::max_element(sizes, {}, [](const auto& entry) { return entry.second; })->first)
      .value_or(kFloat32);
}

void save_weights(const Parameters& parameters, const StoredType& type, const fs::path& folder,
                  int64_t shard_bytes) {
  const auto element = static_cast<int64_t>(c10::elementSize(type.scalar));
  std::vector<std::vector<NamedTensor>> shards;
  int64_t filled = 0;
  for (const Parameter& parameter : parameters.layout().parameters()) {
    if (shards.empty() || filled + parameter.size() * element > shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back({parameter.name, parameters.master(parameter)});
    filled += parameter.size() * element;
  }
  if (shards.size() == 1) {
    write_safetensors(folder / kSingleFile, shards[0], type);
    return;
  }
  Json index{{"metadata", {{"total_size", parameters.layout().parameter_count() * element}}}};
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    const std::string name = fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards.size());
    write_safetensors(folder / name, shards[shard], type);
    for (const NamedTensor& tensor : shards[shard]) index["weight_map"][tensor.name] = name;
  }
  write_file(folder / kIndexFile, dump_json(index, 2) + "\n");
}

}  // namespace prefopt
