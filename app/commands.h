#pragma once

#include <CLI/CLI.hpp>

#include <string>
#include <vector>

#include "base/os/machine.h"
#include "base/text/shell.h"
#include "config/options/config_file.h"
#include "config/options/value_types.h"
#include "data/dataset/objective_choice.h"
#include "report/run_files.h"
#include "run/folder/recorded.h"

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
  [[nodiscard]] Config load_as_stated(bool needs_rows = true) const {
    if (path.ends_with(".gguf"))
      throw InputError(
          "{} is a model, and a config or a run's folder is needed here; to score it, run `prefopt eval RUN "
          "--model {}`",
          path, shell_quote(path));
    std::error_code unreadable;
    const bool is_run = fs::is_directory(path, unreadable) && is_run_folder(path);
    std::vector<std::string> all = overrides;
    if (is_run) all.insert(all.begin(), "output.dir=" + text("").write(path));
    Config config =
        load_config(is_run ? fs::path(path) / run_files::kConfig : fs::path(path), all, needs_rows);
    keep_recorded_settings(config);
    return config;
  }

  /// Loads the config and resolves `objective.algo: auto`, which may read the rows.
  [[nodiscard]] Config load() const {
    Config config = load_as_stated();
    choose_objective(config, usable_cores());
    return config;
  }
};

inline constexpr const char* kModelHelp =
    "A run's folder, a checkpoint, a GGUF file, or a model's or an adapter's folder or hub id";

inline void add_base_option(CLI::App& command, std::optional<std::string>& base) {
  command.add_option("--base", base, "An adapter's base model, if it is not where the adapter says")
      ->type_name("MODEL");
}

/// Declares a flag that takes one of a choice's words, or `auto`. `value` must outlive the command.
template <Choice T>
CLI::Option* add_choice(CLI::App& command, const std::string& flag, std::optional<T>& value,
                        const std::string& help) {
  std::vector<std::string> words{"auto"};
  for (const char* word : words_of(T())) words.emplace_back(word);
  return command
      .add_option_function<std::string>(
          flag, [&value](const std::string& word) { value = parse_choice<T>(word); }, help)
      ->check(CLI::IsMember(words));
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
void add_sweep_command(CLI::App& app);
void add_audit_command(CLI::App& app);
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
