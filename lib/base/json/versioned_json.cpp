#include "base/json/versioned_json.h"

#include "base/crypto/hash.h"

namespace prefopt {

std::string dump_checksummed_json(Json content) {
  content["checksum"] = digest_of(dump_json(content));
  return dump_json(content, 1) + "\n";
}

Json read_checksummed_json(const fs::path& path, int latest) {
  if (!fs::exists(path)) throw InputError("{} is missing", path.string());
  Json content = read_json_object(path, kMaxJsonValues);  // A manifest has a key for each tensor.
  if (const Json& version = member(content, "format_version"); version.is_number() && version > latest) {
    throw NewerFormatError("{} has the format {}, and this prefopt reads up to {}; upgrade prefopt",
                           path.string(), version.dump(), latest);
  }
  const Json checksum = member(content, "checksum");
  content.erase("checksum");
  if (checksum != digest_of(dump_json(content)))
    throw InputError("{} does not match its checksum", path.string());
  return content;
}

}  // namespace prefopt
