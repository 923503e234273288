#include "commands/eval_prompts.h"

#include "base/console/progress.h"
#include "base/console/stop.h"
#include "commands/judged_prompts.h"
#include "data/dataset/prompts.h"
#include "report/metrics/episode_metrics.h"
#include "train/rollout/episode_collector.h"

namespace prefopt {

Json evaluate_prompts(const PromptsEvaluation& request) {
  const std::vector<JudgeConfig> stated = parse_judges(request.judge);
  if (stated.empty())
    throw InputError("the answers need a judge; add one, as in --judge '{{check: number, column: answer}}'");
  if (std::ranges::any_of(stated, [](const JudgeConfig& judge) { return judge.url.has_value(); }))
    throw InputError(
        "--judge: an endpoint only compares answers, so it cannot score one model; use `prefopt compare` "
        "with two");
  std::vector<PromptRow> prompts = distinct_prompts(request.read());
  leave_out_trained(prompts, {&request.model, 1});

  PromptedModel prompted(request.model, request, {});
  const OnlineConfig& online = request.online.online;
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

  Json answer{{"model", request.model}};
  answer.update(summarize_held_out_episodes(collector.finish(), judges.names(), tools.has_value(), ""));
  if (request.sampling.temperature == 0) answer.erase("entropy");  // Only samples estimate it.
  return answer;
}

}  // namespace prefopt
