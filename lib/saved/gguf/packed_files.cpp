#include "saved/gguf/packed_files.h"

#include "base/json/json.h"
#include "saved/gguf/vocabulary.h"

namespace prefopt::gguf {
namespace {

/// A list of each file's name and content. The engines skip lists when they show a model's metadata.
constexpr const char* kFilesKey = "prefopt.files";
constexpr const char* kTokenizerFile = "tokenizer.json";

}  // namespace

void pack_files(std::map<std::string, std::string> files, Metadata& metadata) {
  auto spec = parse_json<LargeJson>(files.at(kTokenizerFile));
  LargeJson& model = spec.at("model");
  const auto& tokens = std::get<std::vector<std::string>>(metadata.at(kTokensKey));
  const auto& types = std::get<std::vector<int32_t>>(metadata.at(kTokenTypesKey));
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (types[id] == kNormal) model.at("vocab").erase(tokens[id]);
  }
  // A merge whose parts have spaces cannot be read back from llama.cpp's form.
  if (std::ranges::all_of(std::get<std::vector<std::string>>(metadata.at(kMergesKey)),
                          [](const std::string& merge) { return std::ranges::count(merge, ' ') == 1; }))
    model.erase("merges");
  files[kTokenizerFile] = spec.dump();

  std::vector<std::string> packed;
  for (auto& [name, content] : files) packed.insert(packed.end(), {name, std::move(content)});
  metadata[kFilesKey] = std::move(packed);
}

std::map<std::string, std::string> unpack_files(const Reader& file) {
  const std::vector<std::string> packed = file.texts(kFilesKey);
  std::map<std::string, std::string> files;
  for (size_t index = 0; index + 1 < packed.size(); index += 2) files[packed[index]] = packed[index + 1];
  files[kTokenizerFile] = in_json_file(file.path(), [&] {
    auto spec = parse_json<LargeJson>(files[kTokenizerFile]);
    LargeJson& model = spec.at("model");
    const std::vector<std::string> tokens = file.texts(kTokensKey);
    const std::vector<int32_t> types = file.numbers(kTokenTypesKey);
    for (size_t id = 0; id < std::min(tokens.size(), types.size()); ++id) {
      if (types[id] == kNormal) model.at("vocab")[tokens[id]] = id;
    }
    if (!model.contains("merges")) model["merges"] = file.texts(kMergesKey);
    return spec.dump();
  });
  return files;
}

}  // namespace prefopt::gguf
