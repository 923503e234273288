#pragma once

#include <functional>
#include <optional>
#include <string>

#include "hub/hub_client.h"

namespace prefopt {

/// One commit of a hub repository, in the cache that the Python tools use. Files are fetched when first asked
/// for.
class Snapshot {
 public:
  /// What differs between a model and a data set.
  struct Resolver {
    /// Asks the hub for the revision's commit; with `patient` unset, only once.
    std::function<std::string(const HubClient& client, bool patient)> find_commit;
    /// Whether a snapshot's folder can serve with the hub out of reach.
    std::function<bool(const fs::path& folder)> is_usable;
  };

  /// `repository` is "org/name", or "datasets/org/name".
  Snapshot(std::string repository, const std::string& revision, const HubSettings& settings,
           const Resolver& resolver);

  [[nodiscard]] const std::string& commit() const { return commit_; }
  [[nodiscard]] fs::path folder() const { return cache_ / "snapshots" / commit_; }
  [[nodiscard]] bool is_online() const { return client_.has_value(); }

  /// Whether the cache lacks the file, and the hub has not said that there is none.
  [[nodiscard]] bool may_lack(const std::string& file) const {
    return !is_online() && !fs::exists(folder() / file) && !fs::exists(absence_note(file));
  }

  /// Puts a file in the folder, if the hub is in reach and has it. Where the cached commit stands in because
  /// of a passing fault, the hub is given up only when the first file that the cache lacks has had all its
  /// attempts.
  void fetch(const std::string& file) const;

 private:
  [[nodiscard]] fs::path absence_note(const std::string& file) const {
    return cache_ / ".no_exist" / commit_ / file;
  }
  void download(const HubClient& client, const std::string& file) const;

  std::string repository_;
  fs::path cache_;
  std::string commit_;
  mutable std::optional<HubClient> client_;
  bool is_stand_in_ = false;
};

/// `models--org--name` or `datasets--org--name` in the cache.
fs::path repository_cache(const HubSettings& settings, const std::string& repository);

/// "name" or "org/name".
bool is_hub_id(std::string_view name);

}  // namespace prefopt
