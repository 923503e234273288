#pragma once

#include <string>
#include <vector>

#include "hub/snapshot.h"

namespace prefopt {

/// The files of a data set on the hub. Their list is kept, so that it serves with the hub out of reach.
class DatasetSource {
 public:
  DatasetSource(const std::string& id, const std::string& revision, const HubSettings& settings);

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  /// The local path of one of those files, which is fetched if need be.
  [[nodiscard]] fs::path require(const std::string& name) const;

 private:
  std::string id_;
  std::vector<std::string> names_;  ///< filled while `snapshot_` is made
  bool is_listed_ = false;          ///< whether the hub gave them, now or earlier
  Snapshot snapshot_;
};

}  // namespace prefopt
