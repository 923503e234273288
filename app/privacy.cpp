#include <iostream>
#include <memory>

#include "commands.h"
#include "commands/privacy_query.h"

namespace prefopt {

void add_privacy_command(CLI::App& app) {
  struct Arguments {
    ConfigArguments config;
    PrivacyQuery query;
    bool json = false;
  };
  CLI::App& command = *app.add_subcommand("privacy", "Find ε from the noise, or the noise for a target ε");
  command.footer("Example: prefopt privacy config.yaml --epsilon 3");
  const auto arguments = std::make_shared<Arguments>();
  PrivacyQuery& query = arguments->query;
  arguments->config.declare(command);
  command.get_option("CONFIG")->required(false)->description(
      "A private run's config, for whatever the flags leave out");
  command.add_option("--sample-rate", query.sample_rate, "The chance q that a step draws a unit");
  command.add_option("--steps", query.steps, "Noisy steps");
  command.add_option("--delta", query.delta, "δ");
  command.add_option("--noise-multiplier", query.noise_multiplier, "σ, to find ε");
  command.add_option("--epsilon", query.epsilon, "The target, to find σ");
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.callback([arguments] {
    if (!arguments->config.path.empty()) arguments->query.complete_from(arguments->config.load());
    const Json answer = arguments->query.answer();
    std::cout << (arguments->json ? dump_json(answer) + "\n" : describe_privacy(answer));
  });
}

}  // namespace prefopt
