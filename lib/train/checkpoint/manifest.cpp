#include "train/checkpoint/manifest.h"

#include "base/hash.h"
#include "base/text_file.h"
#include "base/unicode.h"

namespace prefopt {
namespace {

constexpr const char* kKind = "prefopt checkpoint";

/// Of the content and not the bytes, so that other line endings are no damage.
std::string checksum_of(const Json& content) {
  Digest digest;
  digest.add_bytes(dump_json(content));
  return digest.hex();
}

}  // namespace

std::string Manifest::text() const {
  Json content{{"format", kKind}, {"format_version", kCheckpointFormat}};
  RunState::for_each_member(state, [&](const char* name, const auto& value) { content[name] = value; });
  content.update(Json{{"choices", choices},
                      {"inputs", inputs},
                      {"model_commit", model_commit},
                      {"saved_type", saved_type},
                      {"shapes", shapes},
                      {"references", references}});
  for (const auto& [name, file] : files)
    content["files"][name] = {{"bytes", file.bytes}, {"xxh128", file.checksum}};
  content["checksum"] = checksum_of(content);
  return dump_json(content, 1) + "\n";
}

Manifest Manifest::read(const fs::path& folder) {
  const fs::path path = folder / kManifest;
  if (!fs::exists(path)) throw InputError("{} is missing", path.string());
  Json content = read_json_object(path);
  if (const Json& version = member(content, "format_version");
      version.is_number() && version > kCheckpointFormat) {
    throw LaterFormat("{} has the format {}, and this prefopt reads up to {}; upgrade prefopt", path.string(),
                      version.dump(), kCheckpointFormat);
  }
  const Json checksum = member(content, "checksum");
  content.erase("checksum");
  if (checksum != checksum_of(content)) throw InputError("{} does not match its checksum", path.string());

  return in_json_file(path, [&] {
    Manifest manifest;
    RunState::for_each_member(
        manifest.state, [&]<class T>(const char* name, T& value) { value = content.at(name).get<T>(); });
    manifest.choices = content.at("choices");
    manifest.inputs = content.at("inputs");
    content.at("model_commit").get_to(manifest.model_commit);
    content.at("saved_type").get_to(manifest.saved_type);
    content.at("shapes").get_to(manifest.shapes);
    content.at("references").get_to(manifest.references);
    for (const auto& [name, file] : content.at("files").items()) {
      if (!stays_inside(name))
        throw InputError("the file name \"{}\" leads outside the checkpoint", excerpt(name));
      manifest.files[name] = {file.at("bytes").get<int64_t>(), file.at("xxh128").get<std::string>()};
    }
    return manifest;
  });
}

void Manifest::verify(const fs::path& folder, const std::string& name) const {
  const StoredFile& stored = files.at(name);
  const fs::path path = folder / name;
  if (!fs::is_regular_file(path)) throw InputError("{} is missing", path.string());
  const File file(path, File::Mode::read);
  if (file.size() != stored.bytes)
    throw InputError("{} has {} bytes, and was written with {}", path.string(), file.size(), stored.bytes);
  Digest digest;
  digest.add_bytes(file, stored.bytes);
  if (digest.hex() != stored.checksum) throw InputError("{} does not match its checksum", path.string());
}

bool has_manifest(const fs::path& folder) {
  constexpr size_t kMostRead = 1 << 16;
  return fs::is_regular_file(folder / kManifest) &&
         LineReader(folder / kManifest, kMostRead).peek().find(kKind) != std::string_view::npos;
}

}  // namespace prefopt
