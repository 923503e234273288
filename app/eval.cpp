#include <iostream>

#include "base/text/unicode.h"
#include "commands.h"
#include "commands/eval_prompts.h"
#include "decoding_flags.h"
#include "report/metrics/episode_metrics.h"
#include "report/metrics/evaluation.h"
#include "run/evaluate.h"

namespace prefopt {

namespace {

void print_facts(const FactList& facts) {
  for (const auto& [label, value] : facts) std::cout << fmt::format("  {:<38}{}\n", label, value);
}

void print_evaluation(const Json& answer) {
  std::cout << fmt::format("{}{}, with 95% intervals by prompt\n",
                           printable(answer["model"].get<std::string>()),
                           answer.contains("algo") ? " under " + answer["algo"].get<std::string>() : "");
  print_facts(answer.contains("algo") ? describe_evaluation(answer) : describe_episodes(answer, ""));
  for (const auto& [name, metrics] : split_by_source(answer)) {
    std::cout << printable(name) << " alone\n";
    print_facts(describe_evaluation(metrics));
  }
}

/// Declares the flags of the form that samples and judges a model's answers.
void add_sampling_flags(CLI::App& command, PromptsEvaluation& request) {
  command
      .add_option("--judge", request.judge,
                  "Sample a model's answers to --prompts, and score them as online.judge does")
      ->type_name("JUDGE");
  command.add_option("--answers", request.answers_file, "Also write a line of JSON for each judged answer")
      ->type_name("FILE");
  for (const auto& [flag, key] :
       {std::pair{"--tools", "online.tools"}, {"--max-turns", "online.max_turns"}}) {
    command.add_option_function<std::string>(
        flag,
        [&request, key](const std::string& value) { set_from_command_line(request.online, key, value); },
        fmt::format("Like {}", key));
  }
  command.get_option("--max-turns")->needs("--tools");
  request.max_tokens = kEpisodeTokens;
  add_decoding_flags(command, request);
  command.get_option("--temperature")
      ->description("The sampling temperature. Default: 0, which is greedy, or 1 with several --samples")
      ->default_str("");
}

}  // namespace

void add_eval_command(CLI::App& app) {
  struct Arguments {
    ConfigArguments config;
    EvaluateRequest request;
    PromptsEvaluation sampling;
    bool json = false;
  };
  CLI::App& command =
      *app.add_subcommand("eval", "Score a config's held-out rows, or judge a model's answers to prompts");
  command.footer(
      "Example: prefopt eval config.yaml --pairs pairs.jsonl\n"
      "Example: prefopt eval runs/grpo --prompts test.jsonl --judge '{check: number}' --samples 8");
  const auto arguments = std::make_shared<Arguments>();
  arguments->config.declare(command);
  command.get_option("CONFIG")->description("A YAML file or a run's folder; with --judge, the model");
  command
      .add_option("--model", arguments->request.model,
                  std::string(kModelHelp) + ". Default: the config's run")
      ->type_name("MODEL");
  command
      .add_option("--pairs", arguments->request.pairs_file,
                  "Write a line of JSON for each pair, to find bad labels")
      ->type_name("FILE");
  command.add_flag("--json", arguments->json, "Print one JSON object");
  const auto first_sampling_flag = std::ssize(command.get_options());
  add_sampling_flags(command, arguments->sampling);
  CLI::Option* judge = command.get_option("--judge")->excludes("--model", "--pairs");
  const std::vector<CLI::Option*> flags = command.get_options();
  for (CLI::Option* flag : std::span(flags).subspan(first_sampling_flag)) {
    if (flag != judge && flag->get_name() != "--base") flag->needs(judge);
  }
  command.callback([arguments, &command] {
    PromptsEvaluation& sampling = arguments->sampling;
    sampling.model = arguments->config.path;
    sampling.names_tools = command.count("--tools") > 0;
    if (const auto& overrides = arguments->config.overrides; sampling.judge && !overrides.empty())
      throw InputError("with --judge, eval takes one model and no config keys; remove \"{}\"",
                       excerpt(overrides[0]));
    if (sampling.samples > 1 && command.count("--temperature") == 0) sampling.sampling.temperature = 1;
    arguments->request.base = sampling.base;
    const Json answer =
        sampling.judge ? evaluate_prompts(sampling) : evaluate(arguments->config.load(), arguments->request);
    if (arguments->json) {
      std::cout << dump_json(answer) << '\n';
    } else {
      print_evaluation(answer);
    }
  });
}

}  // namespace prefopt
