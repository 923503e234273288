#pragma once

#include "base/json/json.h"

// JSON files of prefopt's own that must never be misread: each has a `format_version` and a checksum.
namespace prefopt {

/// Thrown for an intact file whose format is newer than this release can read.
class NewerFormatError : public InputError {
 public:
  using InputError::InputError;
};

/// Serialises `content` with a checksum. It covers the values and not the bytes, so line endings may change.
std::string dump_checksummed_json(Json content);
/// Reads and verifies a file that dump_checksummed_json() wrote. Throws NewerFormatError for a version above
/// `latest`, and an InputError if the file is missing or damaged.
Json read_checksummed_json(const fs::path& path, int latest);

}  // namespace prefopt
