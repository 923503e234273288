#pragma once

#include <optional>
#include <string>

#include "base/files.h"
#include "hub/hub_client.h"

namespace prefopt {

/// The files of a model, from a folder or from the hub. Hub files are fetched when first asked for, all from
/// one commit, into the cache that the Python tools use.
class ModelSource {
 public:
  /// `name` is a folder if one exists, and otherwise a hub id. `probe` is a file that the source must have.
  ModelSource(std::string name, const std::string& revision, const HubSettings& settings,
              const std::string& probe = "config.json");

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const fs::path& folder() const { return folder_; }
  /// Empty for a folder.
  [[nodiscard]] const std::string& commit() const { return commit_; }

  /// The local path of a file, or nothing if the model has none of that name.
  [[nodiscard]] std::optional<fs::path> find(const std::string& file) const;
  [[nodiscard]] fs::path require(const std::string& file) const;
  /// Why a file may be missing, as the end of a message.
  [[nodiscard]] std::string missing_advice() const;

 private:
  void resolve(const std::string& revision, const HubSettings& settings, const std::string& probe);
  void fetch(const HubClient& client, const std::string& file) const;

  std::string name_;
  fs::path folder_;      ///< the user's folder, or the commit's snapshot
  fs::path repository_;  ///< `models--org--name` in the cache
  std::string commit_;
  std::optional<HubClient> client_;  ///< absent for a folder, and with the hub out of reach
};

}  // namespace prefopt
