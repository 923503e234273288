#pragma once

#include <string>
#include <vector>

#include "data/hub/snapshot.h"

namespace prefopt {

/// The files of a data set on the hub. Their list is cached, for when the hub is out of reach.
class DatasetSource {
 public:
  DatasetSource(const std::string& id, const std::string& revision, const HubSettings& settings);

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  /// The local path of the file `name`, which is downloaded if need be.
  [[nodiscard]] fs::path require(const std::string& name) const;

 private:
  std::string id_;
  std::vector<std::string> names_;  ///< filled while `snapshot_` is made
  bool is_listed_ = false;          ///< whether `names_` is the hub's own list, fresh or cached
  Snapshot snapshot_;
};

}  // namespace prefopt
