#pragma once

#include "base/json/json.h"

// JSON files of prefopt's own that must never be misread: each has a `format_version` and a checksum.
namespace prefopt {

/// An intact file has a newer format than this release can read.
class LaterFormat : public InputError {
 public:
  using InputError::InputError;
};

/// `content` as text, with a checksum of its values and not its bytes, so that line endings may change.
std::string dump_checksummed_json(Json content);
/// Throws LaterFormat for a version above `latest`, and an InputError if the file is missing or damaged.
Json read_checksummed_json(const fs::path& path, int latest);

}  // namespace prefopt
