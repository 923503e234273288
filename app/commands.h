#pragma once

#include <CLI/CLI.hpp>

#include <string>
#include <vector>

#include "config/config_file.h"

namespace prefopt {

/// The `CONFIG [KEY=VALUE...]` that most commands start with.
struct ConfigArguments {
  std::string path;
  std::vector<std::string> overrides;

  void declare(CLI::App& command) {
    command.add_option("CONFIG", path, "A YAML file; `prefopt options` lists its keys")->required();
    command.add_option("OVERRIDES", overrides, "Config keys to change, such as training.max_steps=10")
        ->type_name("KEY=VALUE");
  }
  [[nodiscard]] Config load() const { return load_config(path, overrides); }
};

void add_train_command(CLI::App& app);
void add_prepare_command(CLI::App& app);
void add_plan_command(CLI::App& app);
void add_export_command(CLI::App& app);
void add_consolidate_command(CLI::App& app);
void add_privacy_command(CLI::App& app);
void add_inspect_command(CLI::App& app);
void add_options_command(CLI::App& app);
void add_selftest_command(CLI::App& app);

}  // namespace prefopt
