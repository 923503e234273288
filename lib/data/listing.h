#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"

namespace prefopt {

/// The files under a folder, here or on the hub.
struct Listing {
  std::vector<std::string> names;  ///< relative, and sorted
  std::function<fs::path(const std::string& name)> locate;

  [[nodiscard]] bool has(const std::string& name) const;
  /// Those under one of its folders.
  [[nodiscard]] Listing within(const std::string& folder) const;
  /// As a shell matches, with `**` for any number of folders.
  [[nodiscard]] std::vector<std::string> matching(const std::string& pattern) const;
};

/// Leaves out hidden files, and follows links. `depth` 1 is the folder's own files.
Listing list_folder(const fs::path& folder, int depth = 16);

bool has_wildcard(std::string_view path);

}  // namespace prefopt
