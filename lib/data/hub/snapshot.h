#pragma once

#include <functional>
#include <optional>
#include <string>

#include "data/hub/hub_client.h"

namespace prefopt {

/// One commit of a hub repository, in huggingface_hub's cache. Files are downloaded on first use.
class Snapshot {
 public:
  /// The steps of resolving a revision that differ between a model and a data set.
  struct Resolver {
    /// Asks the hub for the revision's commit. Retries only if `may_retry` is set.
    std::function<std::string(const HubClient& client, bool may_retry)> find_commit;
    /// Whether a snapshot's folder is complete enough to use offline.
    std::function<bool(const fs::path& folder)> is_usable;
  };

  /// Resolves `revision` to a commit. `repository` is "org/name" or "datasets/org/name".
  Snapshot(std::string repository, const std::string& revision, const HubSettings& settings,
           const Resolver& resolver);

  [[nodiscard]] const std::string& commit() const { return commit_; }
  [[nodiscard]] fs::path folder() const { return cache_ / "snapshots" / commit_; }
  [[nodiscard]] bool is_online() const { return client_.has_value(); }

  /// Whether the cache lacks the file, and the hub has not said that there is none.
  [[nodiscard]] bool may_lack(const std::string& file) const {
    return !is_online() && !fs::exists(folder() / file) && !fs::exists(no_exist_marker(file));
  }

  /// Downloads a file into folder(), if the hub is reachable and has it. After a transient error forced the
  /// use of a cached commit, the snapshot goes offline once a missing file has used up its retries.
  void fetch(const std::string& file) const;

 private:
  [[nodiscard]] fs::path no_exist_marker(const std::string& file) const {
    return cache_ / ".no_exist" / commit_ / file;
  }
  void download(const HubClient& client, const std::string& file) const;

  std::string repository_;
  fs::path cache_;
  std::string commit_;
  mutable std::optional<HubClient> client_;
  bool is_cache_fallback_ = false;
};

/// A repository's folder in the cache: `models--org--name` or `datasets--org--name`.
fs::path repository_cache(const HubSettings& settings, const std::string& repository);

/// Whether `name` has the form of a hub id: "name" or "org/name".
bool is_hub_id(std::string_view name);

}  // namespace prefopt
