#include <iostream>

#include "base/text/unicode.h"
#include "commands.h"
#include "report/metrics/evaluation.h"
#include "run/evaluate.h"

namespace prefopt {

void add_eval_command(CLI::App& app) {
  struct Arguments {
    ConfigArguments config;
    EvaluateRequest request;
    bool json = false;
  };
  CLI::App& command =
      *app.add_subcommand("eval", "Score held-out pairs with a tuned model, beside baselines by length");
  command.footer("Example: prefopt eval config.yaml --pairs pairs.jsonl");
  const auto arguments = std::make_shared<Arguments>();
  arguments->config.declare(command);
  command
      .add_option("--model", arguments->request.model,
                  std::string(kModelHelp) + ". Default: the config's run")
      ->type_name("MODEL");
  add_base_option(command, arguments->request.base);
  command
      .add_option("--pairs", arguments->request.pairs_file,
                  "Write a line of JSON for each pair, to find bad labels")
      ->type_name("FILE");
  command.add_flag("--json", arguments->json, "Print one JSON object");
  command.callback([arguments] {
    const Json answer = evaluate(arguments->config.load(), arguments->request);
    if (arguments->json) {
      std::cout << dump_json(answer) << '\n';
      return;
    }
    std::cout << fmt::format("{} under {}, with 95% intervals by prompt\n",
                             printable(answer["model"].get<std::string>()),
                             answer["algo"].get<std::string>());
    const auto print = [](const Json& metrics) {
      for (const auto& [label, value] : describe_evaluation(metrics))
        std::cout << fmt::format("  {:<38}{}\n", label, value);
    };
    print(answer);
    for (const auto& [name, metrics] : split_by_source(answer)) {
      std::cout << printable(name) << " alone\n";
      print(metrics);
    }
  });
}

}  // namespace prefopt
