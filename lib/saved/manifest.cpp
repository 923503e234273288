#include "saved/manifest.h"

#include <unistd.h>

#include "base/crypto/hash.h"
#include "base/json/json_builder.h"
#include "base/os/text_file.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

constexpr const char* kKind = "prefopt checkpoint";

}  // namespace

std::string Manifest::text() const {
  Json content{{"format", kKind}, {"format_version", kCheckpointFormat}};
  content.update(to_stored(state));
  content.update(Json{{"choices", to_stored(choices)},
                      {"inputs", inputs},
                      {"model_commit", model_commit},
                      {"saved_type", saved_type},
                      {"shapes", shapes},
                      {"references", references},
                      {"warnings", warnings}});
  JsonMembers listed;
  for (const auto& [name, file] : files)
    listed.emplace_back(name, Json{{"bytes", file.bytes}, {"xxh128", file.checksum}});
  content["files"] = make_object(std::move(listed));
  return dump_checksummed_json(std::move(content));
}

Manifest Manifest::read(const fs::path& folder) {
  const fs::path path = folder / kManifest;
  const Json content = read_checksummed_json(path, kCheckpointFormat);
  return in_json_file(path, [&] {
    Manifest manifest;
    from_stored(content, manifest.state);
    from_stored(content.at("choices"), manifest.choices);
    manifest.inputs = content.at("inputs");
    content.at("model_commit").get_to(manifest.model_commit);
    content.at("format_version").get_to(manifest.format);
    // Format 1 does not record whether the user chose the type, so use fp32, which loses no training.
    manifest.saved_type = manifest.format > 1 ? content.at("saved_type") : "fp32";
    if (manifest.format > 1) content.at("warnings").get_to(manifest.warnings);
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
  // An unreadable file is not a damaged one, so a resume must not fall back to an older checkpoint.
  if (::access(path.c_str(), R_OK) != 0)
    throw RunError("{}: cannot read: {}", path.string(), std::generic_category().message(errno));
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
