#pragma once

#include <string>

#include "base/files.h"

namespace prefopt {

/// Whether a file has the content that the hub's etag stands for: a SHA-256 for a large file, and git's SHA-1
/// for the others. An etag of another form says nothing against it.
bool matches_etag(const fs::path& path, const std::string& etag);

}  // namespace prefopt
