#include <fmt/ranges.h>

#include <iostream>
#include <memory>

#include "base/text/unicode.h"
#include "commands.h"
#include "commands/privacy_query.h"
#include "report/findings/privacy_statement.h"

namespace prefopt {

void add_privacy_command(CLI::App& app) {
  struct Arguments {
    ConfigArguments config;
    PrivacyQuery query;
    bool json = false;
  };
  CLI::App& command = *app.add_subcommand(
      "privacy", "Explain a model's privacy, or find ε from the noise or the noise for an ε");
  command.footer("Example: prefopt privacy config.yaml --epsilon 3");
  const auto arguments = std::make_shared<Arguments>();
  PrivacyQuery& flags = arguments->query;
  arguments->config.declare(command);
  command.get_option("CONFIG")->required(false)->description(
      "A private run's config, for whatever the flags leave out; or its folder or model, to be explained");
  command.add_option("--sample-rate", flags.sample_rate, "The chance q that a step draws a unit");
  command.add_option("--steps", flags.steps, "The number of noisy steps");
  command.add_option("--delta", flags.delta, "The δ of the guarantee");
  command.add_option("--noise-multiplier", flags.noise_multiplier, "The noise multiplier σ, to find ε from");
  command.add_option("--epsilon", flags.epsilon, "The target ε, to find σ for");
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.callback([arguments] {
    auto& [config, query, json] = *arguments;
    const bool asks =
        query.sample_rate || query.steps || query.delta || query.noise_multiplier || query.epsilon;
    if (std::error_code absent; !asks && config.overrides.empty() && fs::is_directory(config.path, absent)) {
      const Json ledger = ledger_of_folder(config.path);
      std::cout << (json ? dump_json(ledger)
                         : printable(fmt::to_string(fmt::join(privacy_statement(ledger), "\n\n"))))
                << '\n';
      return;
    }
    if (!config.path.empty()) query.complete_from(config.load());
    const Json answer = query.answer();
    std::cout << (json ? dump_json(answer) + "\n" : describe_privacy(answer));
  });
}

}  // namespace prefopt
