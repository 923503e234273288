#include "data/hub/model_source.h"

#include "base/text/unicode.h"

namespace prefopt {

ModelSource::ModelSource(std::string name, const std::string& revision, const HubSettings& settings,
                         const std::string& probe)
    : name_(std::move(name)), folder_(expand_home(name_)) {
  std::error_code error;
  const fs::file_status status = fs::status(folder_, error);
  if (!fs::status_known(status)) throw InputError("{}: cannot read: {}", excerpt(name_), error.message());
  if (fs::is_directory(status)) {
    if (revision == "main") return;
    throw InputError(
        "model.revision has no effect on the folder {}; remove it, or set model.path to a hub id", name_);
  }
  if (fs::exists(status) && folder_.extension() == ".gguf")
    throw InputError(
        "{} is a GGUF file, which only eval, generate and compare read; name the model that it was made from",
        name_);
  if (fs::exists(status)) throw InputError("{} is a file; name the folder that holds {}", name_, probe);
  if (!is_hub_id(name_))
    throw InputError("{}: no such folder, and it is not a hub id such as org/name", name_);
  const auto find_commit = [&](const HubClient& client, bool may_retry) {
    if (const auto remote = client.look_up(revision, probe, may_retry).file) return remote->commit;
    throw HubUnreachable("{} is not a folder here, and {} has no {} for it at revision {}; check the name",
                         name_, settings.endpoint, probe, revision);
  };
  const auto is_usable = [&](const fs::path& folder) { return fs::exists(folder / probe); };
  snapshot_.emplace(name_, revision, settings, Snapshot::Resolver{find_commit, is_usable});
  folder_ = snapshot_->folder();
}

ModelSource::ModelSource(std::string name, const std::map<std::string, std::string>& files)
    : name_(std::move(name)), folder_(expand_home(name_)) {
  for (const auto& [file, content] : files)
    (in_memory_[file] = std::make_shared<File>(File::in_memory()))->write(content);
}

std::optional<fs::path> ModelSource::find(const std::string& file) const {
  if (!stays_inside(file))
    throw InputError("{}: the file name \"{}\" leads outside the model's folder", name_, excerpt(file));
  if (const auto held = in_memory_.find(file); held != in_memory_.end()) return held->second->own_path();
  const fs::path path = folder_ / file;
  if (snapshot_) snapshot_->fetch(file);
  return fs::exists(path) ? std::optional(path) : std::nullopt;
}

fs::path ModelSource::require(const std::string& file) const {
  if (auto path = find(file)) return *path;
  throw InputError("{} has no {}{}", name_, file, missing_advice());
}

std::string ModelSource::missing_advice() const {
  if (!snapshot_ || snapshot_->is_online()) return "; check that it is a whole Hugging Face model";
  return " in the cache; run `prefopt prepare` with the hub in reach and HF_HUB_OFFLINE unset";
}

}  // namespace prefopt
