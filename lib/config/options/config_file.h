#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/os/files.h"
#include "config/config.h"

namespace prefopt {

/// The version of the resolved config that a run saves. A config without one is read as the current version.
inline constexpr int kConfigFormat = 2;

/// A config with every option at its default.
Config default_config();
/// The same with that objective, which has its own defaults for some options.
Config default_config_of(Algo algo);
/// Sets a key from its value on a command line.
void set_from_command_line(Config& config, const std::string& key, const std::string& value);

/// Reads a YAML file, applies `KEY=VALUE` overrides in order, and checks the whole.
Config load_config(const fs::path& path, std::span<const std::string> overrides = {}, bool needs_rows = true);

struct Option;
/// YAML of the options, by section. `line_of` gives the text after a key, or "" to leave the key out.
std::string to_yaml(const std::function<std::string(const Option&)>& line_of);

/// Writes every option as YAML. `auto` and `null` are kept, so that the config runs again anywhere.
/// `output.overwrite` is written as false, since only a command may ask to overwrite.
std::string resolved_yaml(Config config, int format = kConfigFormat);
/// The `format_version` of a config file.
int format_of_config(const fs::path& path);

/// Whether the file starts with resolved_yaml()'s heading, which a hand-written config lacks.
bool is_resolved_config(const fs::path& path);

/// An option that has different values in two configs.
struct Difference {
  std::string key;
  std::string was;
  std::string now;
};
inline std::string format_as(const Difference& each) {
  return each.key + " (was " + each.was + ", now " + each.now + ")";
}

/// Lists the differences that change a run's result on `ranks` ranks. An effective batch size of
/// `accepted_size` never counts as a difference.
std::vector<Difference> result_differences(const Config& earlier, const Config& now, int64_t ranks = 1,
                                           std::optional<int64_t> accepted_size = {});

}  // namespace prefopt
