#pragma once

#include "base/json.h"

// JSON files of prefopt's own that must never be misread: each has a `format_version` and a checksum.
namespace prefopt {

/// The file is not damaged, but of a format that this release does not know.
class LaterFormat : public InputError {
 public:
  using InputError::InputError;
};

/// With a checksum of the content and not of the bytes, so that other line endings are no damage.
std::string sealed_text(Json content);
/// Throws LaterFormat for a version above `latest`, and an InputError if the file is missing or damaged.
Json read_sealed(const fs::path& path, int latest);

}  // namespace prefopt
