#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace prefopt {

inline constexpr std::string_view kHubPrefix = "hf://datasets/";
/// The branch on which the hub keeps a copy of each data set as Parquet.
inline constexpr std::string_view kParquetBranch = "refs/convert/parquet";

/// The parts of "hf://datasets/org/name@revision/path". All are empty for any other text.
struct HubPath {
  explicit HubPath(std::string_view text);

  std::string id;
  std::optional<std::string> revision;
  std::string path;
};

/// The branch or commit that a revision stands for, which may be written "~parquet" or with "%2F" for "/".
std::string plain_revision(const std::string& revision);

}  // namespace prefopt
