#pragma once

#include <yaml-cpp/yaml.h>

#include "base/os/files.h"

namespace prefopt {

inline constexpr size_t kMaxConfigBytes = size_t{1} << 20;

/// Parses untrusted YAML; use it in place of YAML::Load(). It also throws a YAML::Exception if anything
/// follows the value, or if aliases make the value endless or larger than 8 MiB.
YAML::Node parse_yaml(const std::string& text);

/// Parses `content`, which must be one YAML map or empty. `path` names the file in errors.
YAML::Node parse_yaml_map(const std::string& content, const fs::path& path);

/// The likely fix for YAML that does not parse, to append to an error message; empty if there is none.
std::string_view advice_on_yaml(std::string_view text);

}  // namespace prefopt
