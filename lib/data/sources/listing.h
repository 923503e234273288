#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/os/files.h"

namespace prefopt {

/// The files under a folder, local or on the hub.
struct Listing {
  std::vector<std::string> names;  ///< the relative paths, sorted
  std::function<fs::path(const std::string& name)> locate;

  [[nodiscard]] bool has(const std::string& name) const;
  /// The listing of one subfolder.
  [[nodiscard]] Listing within(const std::string& folder) const;
  /// The names that match a glob, in which `**` stands for any number of folders.
  [[nodiscard]] std::vector<std::string> matching(const std::string& pattern) const;
};

/// Lists a folder's files, skipping hidden ones and following links. A `depth` of 1 skips subfolders.
Listing list_folder(const fs::path& folder, int depth = 16);

bool has_wildcard(std::string_view path);

}  // namespace prefopt
