#include "hub/model_source.h"

#include <algorithm>
#include <cctype>
#include <thread>

#include "base/progress.h"
#include "base/text_file.h"
#include "base/unicode.h"

namespace prefopt {
namespace {

bool is_hub_id(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return std::ranges::all_of(name, allowed) && std::ranges::count(name, '/') <= 1 && !name.starts_with('/') &&
         !name.starts_with('.') && !name.ends_with('/') && name.find("..") == std::string_view::npos &&
         name.find("--") == std::string_view::npos;
}

fs::path with_parents(fs::path path) {
  fs::create_directories(path.parent_path());
  return path;
}

/// Notes in the cache what only saves later requests. A shared cache may be read-only, and is still good to
/// use.
void try_to_record(const fs::path& path, std::string_view content) {
  try {
    write_file_atomically(with_parents(path), content);
  } catch (const std::runtime_error&) {
    return;
  }
}

}  // namespace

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
  if (fs::exists(status)) throw InputError("{} is a file; name the folder that holds {}", name_, probe);
  if (!is_hub_id(name_))
    throw InputError("{}: no such folder, and it is not a hub id such as org/name", name_);
  if (!stays_inside(revision))
    throw InputError("model.revision \"{}\" is not a branch, tag or commit", revision);
  repository_ = settings.cache / ("models--" + replace_all(name_, "/", "--"));
  resolve(revision, settings, probe);
  folder_ = repository_ / "snapshots" / commit_;
}

void ModelSource::resolve(const std::string& revision, const HubSettings& settings,
                          const std::string& probe) {
  const fs::path reference = repository_ / "refs" / revision;
  commit_ =
      fs::is_regular_file(reference) ? std::string(trim(read_text(reference, size_t{1} << 20))) : revision;
  const bool cached = is_commit_hash(commit_) && fs::exists(repository_ / "snapshots" / commit_ / probe);
  if (settings.offline) {
    if (cached) return;
    throw InputError(
        "{} is not a folder here and not in the cache at {}, and HF_HUB_OFFLINE is set; unset it for one run",
        name_, settings.cache.string());
  }
  HubClient client(settings, name_);
  try {
    const auto remote = client.look_up(revision, probe, !cached).file;
    if (!remote) {
      throw HubUnreachable("{} is not a folder here, and {} has no {} for it at revision {}; check the name",
                           name_, settings.endpoint, probe, revision);
    }
    if (std::exchange(commit_, remote->commit) != remote->commit) try_to_record(reference, commit_);
    client_ = std::move(client);
  } catch (const HubUnreachable&) {
    if (!cached) throw;
    warn(fmt::format("{} cannot be reached; using the cached copy of {}", settings.endpoint, name_));
  }
}

std::optional<fs::path> ModelSource::find(const std::string& file) const {
  if (!stays_inside(file))
    throw InputError("{}: the file name \"{}\" leads outside the model's folder", name_, excerpt(file));
  const fs::path path = folder_ / file;
  if (client_ && !fs::exists(path)) {
    const auto cannot_store = [&](const std::exception& error) {
      return InputError("cannot store {} of {} ({}); free some space, or set HF_HOME to another folder", file,
                        name_, error.what());
    };
    try {
      fetch(*client_, file);
    } catch (const RunError& error) {
      throw cannot_store(error);
    } catch (const fs::filesystem_error& error) {
      throw cannot_store(error);
    }
  }
  return fs::exists(path) ? std::optional(path) : std::nullopt;
}

fs::path ModelSource::require(const std::string& file) const {
  if (auto path = find(file)) return *path;
  throw InputError("{} has no {}{}", name_, file, missing_advice());
}

std::string ModelSource::missing_advice() const {
  if (commit_.empty() || client_) return "; check that it is a whole Hugging Face model";
  return " in the cache; run once with the hub in reach and HF_HUB_OFFLINE unset";
}

void ModelSource::fetch(const HubClient& client, const std::string& file) const {
  const fs::path known_absent = repository_ / ".no_exist" / commit_ / file;
  if (fs::exists(known_absent)) return;
  const auto [remote, surely_absent] = client.look_up(commit_, file);
  if (surely_absent) try_to_record(known_absent, "");
  if (!remote) return;
  const fs::path lock_path =
      repository_.parent_path() / ".locks" / repository_.filename() / (remote->etag + ".lock");
  File lock(with_parents(lock_path), File::Mode::append);
  for (bool told = false; !lock.try_lock(); told = true) {
    if (!told) notice(fmt::format("waiting for another process that is downloading {}", file));
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  const fs::path blob = repository_ / "blobs" / remote->etag;
  if (!fs::exists(blob)) {
    const fs::path partial = blob.string() + ".incomplete";
    client.download(*remote, file, with_parents(partial));
    publish(partial, blob);
  }
  const fs::path link = folder_ / file;
  if (fs::exists(with_parents(link))) return;
  fs::remove(link);  // a link whose blob was deleted
  std::error_code no_links;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, no_links);
  if (no_links) publish(blob, link);
}

}  // namespace prefopt
