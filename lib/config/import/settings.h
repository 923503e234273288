#pragma once

#include <yaml-cpp/yaml.h>

#include <map>
#include <string>
#include <vector>

namespace prefopt::foreign {

/// Another trainer's settings as a file states them, whatever its form.
struct Settings {
  /// Sets a key. A repeated key keeps its last value, as in YAML and on a command line.
  void put(const std::string& key, const YAML::Node& value);

  std::vector<std::string> keys;  ///< in order; "section.key" within a section
  std::map<std::string, YAML::Node> values;
  std::string program;              ///< the words of a command line that are not settings
  std::vector<std::string> unread;  ///< a line on each part of the file that was not read
};

/// Reads the settings of a YAML or JSON file, or else of a shell script.
Settings read_settings(const std::string& file);

/// Reads the `--flags` and `key=value` words of the script's command that has the most. Nothing is run, and
/// variables are known only from plain assignments in the text.
Settings parse_command_line(std::string_view script);

}  // namespace prefopt::foreign
