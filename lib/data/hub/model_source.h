#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/os/files.h"
#include "data/hub/snapshot.h"

namespace prefopt {

/// The files of a model, from a folder or from the hub.
class ModelSource {
 public:
  /// Opens the folder `name` if it exists, and otherwise that hub id. The source must have the file `probe`.
  ModelSource(std::string name, const std::string& revision, const HubSettings& settings,
              const std::string& probe = "config.json");
  /// Files that are held in memory, by name. `name` is the path of the file that they were packed in.
  ModelSource(std::string name, const std::map<std::string, std::string>& files);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const fs::path& folder() const { return folder_; }
  /// The hub commit of the model; empty for a local folder.
  [[nodiscard]] std::string commit() const { return snapshot_ ? snapshot_->commit() : ""; }

  /// The local path of a file, or nothing if the model has none of that name.
  [[nodiscard]] std::optional<fs::path> find(const std::string& file) const;
  [[nodiscard]] fs::path require(const std::string& file) const;
  /// Whether the hub, which is out of reach, may have a file that find() did not find.
  [[nodiscard]] bool may_lack(const std::string& file) const {
    return snapshot_ && snapshot_->may_lack(file);
  }
  /// Advice on a missing file, for the end of an error message.
  [[nodiscard]] std::string missing_advice() const;

 private:
  std::string name_;
  fs::path folder_;  ///< the user's folder, or the snapshot's
  std::optional<Snapshot> snapshot_;
  std::map<std::string, std::shared_ptr<File>> in_memory_;
};

}  // namespace prefopt
