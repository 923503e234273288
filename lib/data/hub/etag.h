#pragma once

#include <string>

#include "base/os/files.h"

namespace prefopt {

/// Whether a file's content matches the hub's etag: a SHA-256 for a large file, and git's SHA-1 for the
/// others. An etag of any other form counts as a match.
bool matches_etag(const fs::path& path, const std::string& etag);

}  // namespace prefopt
