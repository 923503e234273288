#pragma once

#include <CLI/CLI.hpp>

#include <string>
#include <vector>

#include "config/config_file.h"
#include "config/value_types.h"
#include "report/run_files.h"

namespace prefopt {

/// The `CONFIG [KEY=VALUE...]` that most commands start with.
struct ConfigArguments {
  std::string path;
  std::vector<std::string> overrides;

  void declare(CLI::App& command) {
    command.add_option("CONFIG", path, "A YAML file, or a run's folder; `prefopt options` lists the keys")
        ->required();
    command.add_option("OVERRIDES", overrides, "Config keys to change, such as training.max_steps=10")
        ->type_name("KEY=VALUE");
  }
  /// Loads the config. A run's folder stands for its config, wherever the folder now is.
  [[nodiscard]] Config load() const {
    if (std::error_code unreadable; !fs::is_directory(path, unreadable) || !is_run_folder(path))
      return load_config(path, overrides);
    std::vector<std::string> all{"output.dir=" + text("").write(path)};
    all.insert(all.end(), overrides.begin(), overrides.end());
    return load_config(fs::path(path) / run_files::kConfig, all);
  }
};

inline constexpr const char* kModelHelp =
    "A run's folder, a checkpoint, or a model's or an adapter's folder or hub id";

inline void add_base_option(CLI::App& command, std::optional<std::string>& base) {
  command.add_option("--base", base, "An adapter's base model, if it is not where the adapter says")
      ->type_name("MODEL");
}

/// Checks a flag's number as the config does. CLI11's own ranges let a NaN through.
template <class T>
CLI::Validator within(const ValueType<T>& type) {
  return {[type](const std::string& text) {
            return type.read(YAML::Node(text)) ? "" : "expected " + type.description;
          },
          ""};
}

void add_init_command(CLI::App& app);
void add_import_command(CLI::App& app);
void add_inspect_command(CLI::App& app);
void add_plan_command(CLI::App& app);
void add_prepare_command(CLI::App& app);
void add_train_command(CLI::App& app);
void add_eval_command(CLI::App& app);
void add_generate_command(CLI::App& app);
void add_compare_command(CLI::App& app);
void add_score_command(CLI::App& app);
void add_report_command(CLI::App& app);
void add_export_command(CLI::App& app);
void add_consolidate_command(CLI::App& app);
void add_privacy_command(CLI::App& app);
void add_options_command(CLI::App& app);
void add_completion_command(CLI::App& app);
void add_selftest_command(CLI::App& app);

}  // namespace prefopt
