#pragma once

#include <yaml-cpp/yaml.h>

#include "base/files.h"

namespace prefopt {

inline constexpr size_t kMaxConfigBytes = size_t{1} << 20;

/// In place of YAML::Load(), for a user's text. It also throws a YAML::Exception if anything follows the
/// value, or if aliases make the value endless or larger than 8 MiB.
YAML::Node parse_yaml(const std::string& text);

/// The one document of the file at `path`, which must be a map or empty.
YAML::Node parse_yaml_map(const std::string& content, const fs::path& path);

/// For a text that does not parse: the likely fix, as the end of a message, or nothing.
std::string_view advice_on_yaml(std::string_view text);

}  // namespace prefopt
