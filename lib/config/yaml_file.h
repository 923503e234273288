#pragma once

#include <yaml-cpp/yaml.h>

#include "base/files.h"

namespace prefopt {

inline constexpr size_t kMaxConfigBytes = size_t{1} << 20;

/// The one document of the file at `path`, which must be a map or empty.
YAML::Node parse_yaml_map(const std::string& content, const fs::path& path);

/// For a text that does not parse: the likely fix, as the end of a message, or nothing.
std::string_view advice_on_yaml(std::string_view text);

}  // namespace prefopt
