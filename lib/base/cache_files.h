#pragma once

#include "base/files.h"

// What the folders under cache_folder() have in common. Several runs may use one at a time.
namespace prefopt {

/// Whether it is there and can be read. If so, it counts as used now.
bool use_cache_entry(const fs::path& path);

/// An entry as it is written, under a name of its own. It is removed unless it was renamed away.
struct PartialEntry {
  /// Makes the folder. A process's first entry there clears it of entries of this kind that no run has used
  /// for a month, and of what killed runs left. A run that has one mapped keeps it.
  explicit PartialEntry(const fs::path& whole);
  PartialEntry(const PartialEntry&) = delete;
  PartialEntry& operator=(const PartialEntry&) = delete;
  ~PartialEntry();

  fs::path path;
};

}  // namespace prefopt
