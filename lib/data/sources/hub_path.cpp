#include "data/sources/hub_path.h"

#include <algorithm>

#include "base/text/unicode.h"

namespace prefopt {

HubPath::HubPath(std::string_view text) {
  if (!text.starts_with(kHubPrefix)) return;
  text.remove_prefix(kHubPrefix.size());
  size_t end = std::min(text.find_first_of("/@", text.find('/') + 1), text.size());
  id = text.substr(0, end);
  text.remove_prefix(end);
  end = 0;
  if (text.starts_with('@')) {
    // The hub's own references are the only ones whose slashes need no escape.
    for (const std::string_view start : {"@refs/convert/", "@refs/pr/"}) {
      if (text.starts_with(start)) end = start.size();
    }
    end = std::min(text.find('/', end), text.size());
    revision = text.substr(1, end - 1);
  }
  path = text.substr(std::min(end + 1, text.size()));
}

std::string plain_revision(const std::string& revision) {
  if (revision == "~parquet") return std::string(kParquetBranch);
  return replace_all(replace_all(revision, "%2F", "/"), "%2f", "/");
}

}  // namespace prefopt
