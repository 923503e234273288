#include <fmt/ranges.h>

#include <iostream>

#include "base/embedded.h"
#include "base/text/unicode.h"
#include "commands.h"
#include "config/options/reference.h"

namespace prefopt {
namespace {

/// The values that a flag allows, parsed from CLI11's description "TEXT:{a,b}".
std::vector<std::string> choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t open = type.find('{');
  if (open == std::string::npos) return {};
  return CLI::detail::split(type.substr(open + 1, type.rfind('}') - open - 1), ',');
}

/// The table that the completion scripts read. Each line has a context and the words that may follow it.
std::string completion_table(const CLI::App& app) {
  std::string table;
  const auto add = [&](const std::string& context, const std::vector<std::string>& words) {
    if (!words.empty()) table += fmt::format("{} {}\n", context, fmt::join(words, " "));
  };
  std::vector<std::string> keys;
  for (const Option& option : options()) {
    keys.push_back(option.key + "=");
    add(keys.back(), value_words(option));
  }
  std::vector<std::string> commands{"--help", "--version"};
  for (const CLI::App* command : app.get_subcommands([](const CLI::App*) { return true; })) {
    const std::string& name = commands.emplace_back(command->get_name());
    std::vector<std::string> words;
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& flag : option->get_lnames()) {
        words.push_back("--" + flag);
        add(fmt::format("{}:--{}", name, flag), choices_of(*option));
      }
      if (option->get_name() == "OVERRIDES") add(name + ":keys", keys);
      if (option->get_positional()) add(name + ":" + name, choices_of(*option));
    }
    add(name + ":flags", words);
  }
  add("commands", commands);
  return table;
}

}  // namespace

void add_completion_command(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("completion", "Print a script that completes commands, flags and config keys");
  command.footer("Example: source <(prefopt completion bash)");
  const auto shell = std::make_shared<std::string>();
  command.add_option("SHELL", *shell, "The shell that will read it")
      ->required()
      ->check(CLI::IsMember({"bash", "zsh", "fish"}));
  command.callback([&app, shell] {
    std::cout << replace_all(embedded_file("app/completion/prefopt." + *shell), "@TABLE@",
                             completion_table(app));
  });
}

}  // namespace prefopt
