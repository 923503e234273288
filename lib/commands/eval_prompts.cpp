#include "commands/eval_prompts.h"

#include "base/console/output_file.h"
#include "base/console/progress.h"
#include "commands/judged_prompts.h"
#include "data/dataset/prompts.h"
#include "report/metrics/episode_metrics.h"
#include "train/rollout/episode_collector.h"

namespace prefopt {

namespace {

std::string list_episodes(std::span<const PromptRow> prompts, std::span<const EpisodeGroup> groups) {
  std::string lines;
  for (size_t index = 0; index < groups.size(); ++index) {
    for (const Episode& episode : groups[index])
      lines += dump_json({{"prompt", prompts[index].as_written()},
                          {"text", episode.text},
                          {"reward", episode.reward},
                          {"finish_reason", format_as(episode.finish)}}) +
               "\n";
  }
  return lines;
}

}  // namespace

Json evaluate_prompts(const PromptsEvaluation& request) {
  const std::vector<JudgeConfig> stated = parse_judges(request.judge);
  if (stated.empty())
    throw InputError("the answers need a judge; add one, as in --judge '{{check: number, column: answer}}'");
  if (std::ranges::any_of(stated, [](const JudgeConfig& judge) { return judge.url.has_value(); }))
    throw InputError(
        "--judge: an endpoint only compares answers, so it cannot score one model; use `prefopt compare` "
        "with two");
  std::optional<OutputFile> answers_file;
  if (request.answers_file) answers_file.emplace(*request.answers_file, R"({"prompt":)");
  std::vector<PromptRow> prompts = distinct_prompts(request.read({&request.model, 1}));
  leave_out_trained(prompts, {&request.model, 1});

  PromptedModel prompted(request.model, request, {});
  const OnlineConfig& online = request.online.online;
  if (!request.names_tools && was_trained_with_tools(prompted.saved))
    throw InputError(
        "{} was trained with tools; name their server in --tools, or measure it without them by --tools null",
        request.model);
  std::optional<Tools> tools;
  if (const auto& server = online.tools)
    at_place("--tools", [&, &config = *server] {
      tools.emplace(config, online.max_turns, prompted.tokenizer, prompted.stop_tokens);
    });
  for (PromptRow& prompt : prompts) {
    if (tools) at_place(prompt.place, [&, &offered = *tools] { prompt.offer(offered.runner.definitions()); });
    prompted.add(prompt);
    prompt.opens_reasoning = opens_reasoning(prompted.prompts.back(), prompted.tokenizer);
  }
  const ops::Backend backend = request.start_backend(prompted.saved, prompted.saved);
  JudgeList judges = prepare_judges(stated, request.hardware, JudgeUse::streaming, prompts);

  const LoadedModel frozen = SavedWeights(prompted.saved).load(backend);
  EpisodeCollector collector({judges, tools ? &*tools : nullptr, prompted.tokenizer, true},
                             pointers_to(prompts), request.samples);
  Progress progress("sampling", std::ssize(prompts) * request.samples);
  Generator::Listener listener = collector.listener();
  listener.on_answer = [&progress, collect = listener.on_answer, done = int64_t{0}](
                           int64_t number, Generation made, double seconds) mutable {
    collect(number, std::move(made), seconds);
    progress.advance_to(++done);
  };
  prompted.answer(frozen, request, listener);

  const std::vector<EpisodeGroup> groups = collector.finish();
  if (answers_file) answers_file->write_and_keep_earlier(list_episodes(prompts, groups));
  Json answer{{"model", request.model}};
  answer.update(summarize_held_out_episodes(groups, judges.names(), tools.has_value(), ""));
  if (request.sampling.temperature == 0) answer.erase("entropy");  // Only samples estimate it.
  return answer;
}

}  // namespace prefopt
