#include "data/hub/snapshot.h"

#include <algorithm>
#include <cctype>
#include <random>
#include <thread>
#include <utility>

#include "base/console/progress.h"
#include "base/crypto/hash.h"
#include "base/os/machine.h"
#include "base/os/text_file.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

fs::path with_parents(fs::path path) {
  fs::create_directories(path.parent_path());
  return path;
}

/// Writes a cache file that only saves later requests. Failure is ignored: a shared cache may be read-only.
void try_to_record(const fs::path& path, std::string_view content) {
  try {
    write_file_atomically(with_parents(path), content);
  } catch (const std::runtime_error&) {
    return;
  }
}

}  // namespace

bool is_hub_id(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return std::ranges::all_of(name, allowed) && std::ranges::count(name, '/') <= 1 && !name.starts_with('/') &&
         !name.starts_with('.') && !name.ends_with('/') && name.find("..") == std::string_view::npos &&
         name.find("--") == std::string_view::npos;
}

fs::path repository_cache(const HubSettings& settings, const std::string& repository) {
  const bool is_model = std::ranges::count(repository, '/') < 2;
  return settings.cache / ((is_model ? "models--" : "") + replace_all(repository, "/", "--"));
}

Snapshot::Snapshot(std::string repository, const std::string& revision, const HubSettings& settings,
                   const Resolver& resolver)
    : repository_(std::move(repository)), cache_(repository_cache(settings, repository_)) {
  if (!stays_inside(revision))
    throw InputError("the revision \"{}\" is not a branch, tag or commit", revision);

  const fs::path reference = cache_ / "refs" / revision;
  commit_ =
      fs::is_regular_file(reference) ? std::string(trim(read_text(reference, size_t{1} << 20))) : revision;
  const bool cached = is_commit_hash(commit_) && resolver.is_usable(folder());
  if (settings.offline) {
    if (cached) return;
    throw InputError(
        "{} is not a folder here and not in the cache at {}, and HF_HUB_OFFLINE is set; unset it for one run "
        "of `prefopt prepare`",
        repository_, settings.cache.string());
  }
  HubClient client(settings, repository_);
  try {
    const std::string latest = resolver.find_commit(client, !cached);
    if (std::exchange(commit_, latest) != latest) try_to_record(reference, commit_);
    client_ = std::move(client);
  } catch (const InputError& error) {  // A node may also lack the access token that fetched the copy.
    if (!cached) throw;
    warn(fmt::format("using the cached copy of {}: {}", repository_, error.what()));
    is_cache_fallback_ = dynamic_cast<const TransientError*>(&error) != nullptr;
    if (is_cache_fallback_) client_.emplace(settings, repository_);
  }
}

void Snapshot::fetch(const std::string& file) const {
  if (!client_ || fs::exists(folder() / file)) return;
  const auto cannot_store = [&](const std::exception& error) {
    return InputError("cannot store {} of {} ({}); free some space, or set HF_HOME to another folder", file,
                      repository_, error.what());
  };
  try {
    download(*client_, file);
  } catch (const TransientError& fault) {
    if (!is_cache_fallback_) throw;
    client_.reset();
    warn(fmt::format(
        "{} of {} is not in the cache, and is taken not to exist; HF_HUB_OFFLINE=1 spares this wait: {}",
        file, repository_, fault.what()));
  } catch (const RunError& error) {
    throw cannot_store(error);
  } catch (const fs::filesystem_error& error) {
    throw cannot_store(error);
  }
}

void Snapshot::download(const HubClient& client, const std::string& file) const {
  const fs::path known_absent = no_exist_marker(file);
  if (fs::exists(known_absent)) return;
  const auto [remote, surely_absent] = client.look_up(commit_, file);
  if (surely_absent) try_to_record(known_absent, "");
  if (!remote) return;
  const fs::path lock_path = cache_.parent_path() / ".locks" / cache_.filename() / (remote->etag + ".lock");
  File lock(with_parents(lock_path), File::Mode::append);
  {
    const Waiting waiting("waiting for another process that is downloading " + file);
    while (!lock.try_lock()) std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
  const fs::path blob = cache_ / "blobs" / remote->etag;
  if (std::error_code absent; std::cmp_not_equal(fs::file_size(blob, absent), remote->size)) {
    // On some cluster file systems the lock holds only within a host, so each host has its own partial file.
    const fs::path partial = fmt::format("{}.{:.8}.incomplete", blob.string(), digest_of(host_name()));
    client.download(*remote, file, with_parents(partial));
    publish(partial, blob);
  }
  const fs::path link = folder() / file;
  if (fs::exists(with_parents(link))) return;
  // The link is renamed into place, over one whose blob was deleted or that another host has just made.
  const fs::path fresh = fmt::format("{}.{:08x}.link", blob.string(), std::random_device()());
  std::error_code no_links;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), fresh, no_links);
  publish(no_links ? blob : fresh, link);
}

}  // namespace prefopt
