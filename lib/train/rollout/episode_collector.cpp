#include "train/rollout/episode_collector.h"

#include <numeric>
#include <utility>

#include "base/console/stop.h"
#include "base/text/unicode.h"
#include "data/rows/messages.h"
#include "model/device/profile.h"
#include "train/infer/generation_on_ranks.h"

namespace prefopt {

EpisodeCollector::EpisodeCollector(const EpisodeEnvironment& environment,
                                   std::span<const PromptRow* const> prompts, int64_t samples)
    : environment_(environment), samples_(samples), groups_(prompts.size(), EpisodeGroup(samples)) {
  for (const PromptRow* prompt : prompts)
    answers_.push_back(
        {prompt, std::vector<std::string>(samples), {}, std::vector<AnswerGroup::Context>(samples)});
}

Generator::Listener EpisodeCollector::listener() {
  Generator::Listener listener{.on_answer = [this](int64_t number, Generation made,
                                                   double /*seconds*/) { add(number, std::move(made)); },
                               .is_interrupted =
                                   [this] {
                                     pass_to_judges();
                                     return stop_requested();
                                   }};
  if (environment_.tools != nullptr)
    listener.on_turn = [this](int64_t number, TokenSpan turn) { return reply_to(number, turn); };
  return listener;
}

Generator::Reply EpisodeCollector::reply_to(int64_t number, TokenSpan turn) {
  Tools& tools = *environment_.tools;
  const PromptRow& prompt = *answers_[number / samples_].prompt;
  const std::string text = to_utf8(environment_.tokenizer.decode_turn(turn.first(turn.size() - 1)));
  const auto [reasoning, reply] = split_reasoning(text, prompt.opens_reasoning);
  ParsedTurn parsed = parse_calls(tools.chat.form(), reply, member(prompt.row.variables, "tools"));
  if (parsed.calls.empty()) return {};
  ToolUse& use = tool_uses_[number];
  if (++use.turns >= tools.max_turns) {
    use.context.finish = Finish::max_turns;
    return {};
  }
  const std::shared_future pending = tools.runner.run(parsed.calls, use.session).share();
  return [this, number, &use, &prompt, pending, parsed = std::move(parsed),
          thought = std::string(reasoning)](int64_t room) {
    const Phase phase("tools", Phase::Kind::aside);
    std::vector<ToolResult> results = pending.get();
    Tokens tokens = environment_.tools->chat.encode_results(parsed, results, prompt.row.variables, room);
    Episode& episode = groups_[number / samples_][number % samples_];
    episode.calls += std::ssize(results);
    episode.failed_calls += std::ranges::count_if(results, &ToolResult::is_error);
    Json messages = exchange_messages(parsed, results);
    if (!thought.empty()) messages[0]["reasoning_content"] = thought;
    Json& earlier = use.context.earlier_turns;
    if (!tokens.empty()) earlier.insert(earlier.end(), messages.begin(), messages.end());
    return tokens;
  };
}

void EpisodeCollector::add(int64_t number, Generation made) {
  const int64_t prompt = number / samples_, sample = number % samples_;
  AnswerGroup::Context& context = answers_[prompt].contexts[sample];
  if (auto use = tool_uses_.extract(number)) {
    context = std::move(use.mapped().context);
    environment_.tools->runner.close(std::move(use.mapped().session));
  }
  if (!made.has_stopped) context.finish = Finish::length;

  Episode& episode = groups_[prompt][sample];
  const TokenSpan shown = TokenSpan(made.tokens).first(made.tokens.size() - (made.has_stopped ? 1 : 0));
  episode.text = made.weights.empty() ? made.text : to_utf8(environment_.tokenizer.decode_turn(shown));
  episode.finish = context.finish;
  episode.log_prob = std::accumulate(made.log_probs.begin(), made.log_probs.end(), 0.0);
  episode.tokens = std::move(made.tokens);
  episode.weights = std::move(made.weights);
  answers_[prompt].answers[sample] = std::move(made.text);
  if (std::ranges::none_of(groups_[prompt], [](const Episode& each) { return each.tokens.empty(); }))
    whole_.push_back(prompt);
}

void EpisodeCollector::pass_to_judges() {
  if (judging_.valid() && judging_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    judging_.get();
  if (judging_.valid() || whole_.empty()) return;
  judging_ = std::async(std::launch::async, [this, prompts = std::exchange(whole_, {})] {
    std::vector<AnswerGroup> batch;
    for (const size_t prompt : prompts) batch.push_back(std::move(answers_[prompt]));
    environment_.judges.score(batch, JudgeList::Subset::overlapping, environment_.is_held_out);
    for (size_t index = 0; const size_t prompt : prompts) answers_[prompt] = std::move(batch[index++]);
  });
}

std::vector<EpisodeGroup> EpisodeCollector::finish() {
  const Phase phase("judging", Phase::Kind::aside);
  for (pass_to_judges(); judging_.valid(); pass_to_judges()) judging_.wait();
  JudgeList& judges = environment_.judges;
  if (!stop_requested() && !answers_.empty())
    judges.score(answers_, JudgeList::Subset::others, environment_.is_held_out);
  if (stop_requested()) return std::vector<EpisodeGroup>(groups_.size());
  for (size_t prompt = 0; const AnswerGroup& judged : answers_) {
    for (size_t sample = 0; Episode& episode : groups_[prompt++]) {
      if (!judged.scores.empty()) episode.reward = judged.scores[sample];
      for (const auto& [judge, part] : judged.parts)
        episode.scores.push_back(part.empty() ? NAN : part[sample]);
      if (const auto passes = judges.passes(judged, sample++)) episode.passes = *passes ? 1 : 0;
    }
  }
  return std::move(groups_);
}

std::vector<EpisodeGroup> sample_episodes(const Generator& generator, const EpisodeEnvironment& environment,
                                          std::span<const Prompt> prompts,
                                          std::span<const PromptRow* const> rows, Group& group) {
  std::unique_ptr<EpisodeCollector> collector;
  const auto decode = [&](const Generator& fitted) {
    collector.reset();
    collector =
        std::make_unique<EpisodeCollector>(environment, share_of_rank(rows, group), generator.samples);
    fitted(share_of_rank(prompts, group), collector->listener());
  };
  return decode_on_ranks<EpisodeGroup>(generator, group, decode, [&] { return collector->finish(); });
}

}  // namespace prefopt
