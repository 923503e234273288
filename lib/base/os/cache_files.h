#pragma once

#include "base/os/files.h"

// Reading and writing the entries under cache_folder(), which several runs may use at once.
namespace prefopt {

/// Whether the cache entry exists and is readable. If so, marks it as just used.
bool use_cache_entry(const fs::path& path);

/// A cache entry that is being written, under a temporary name. It is removed unless it was renamed.
struct PartialEntry {
  /// Creates the entry's folder, for its owner alone. The first use of a folder also evicts entries unused
  /// for a month, and partial files of killed runs. A run that has mapped an evicted entry can still read it.
  explicit PartialEntry(const fs::path& whole);
  PartialEntry(const PartialEntry&) = delete;
  PartialEntry& operator=(const PartialEntry&) = delete;
  ~PartialEntry();

  fs::path path;
};

}  // namespace prefopt
