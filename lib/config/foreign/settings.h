#pragma once

#include <yaml-cpp/yaml.h>

#include <map>
#include <string>
#include <vector>

namespace prefopt::foreign {

/// Another trainer's settings as a file states them, whatever its form.
struct Settings {
  /// As in YAML and on a command line, the last of two with one key stands.
  void put(const std::string& key, const YAML::Node& value);

  std::vector<std::string> keys;  ///< in order; "section.key" within a section
  std::map<std::string, YAML::Node> values;
  std::string program;               ///< of a command line: its words that are no settings
  std::vector<std::string> remarks;  ///< on what was not read
};

/// YAML or JSON, or else a shell script.
Settings read_settings(const std::string& file);

/// The `--flags` and `key=value` words of the command that has the most. Nothing is run, and variables are
/// known only from plain assignments in the text.
Settings parse_command_line(std::string_view script);

}  // namespace prefopt::foreign
