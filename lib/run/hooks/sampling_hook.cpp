#include "run/hooks/sampling_hook.h"

#include <unordered_set>

#include "base/progress.h"
#include "base/unicode.h"
#include "device/profile.h"
#include "report/answer_metrics.h"

namespace prefopt {
namespace {

/// Up to `count` examples with different prompts, spread evenly over the rows.
std::vector<const Example*> spread_over(std::span<const Example> examples, size_t count) {
  std::unordered_set<uint64_t> seen;
  std::vector<const Example*> distinct;
  for (const Example& example : examples) {
    if (seen.insert(example.prompt_key).second) distinct.push_back(&example);
  }
  std::vector<const Example*> chosen(std::min(count, distinct.size()));
  for (size_t index = 0; index < chosen.size(); ++index)
    chosen[index] = distinct[index * distinct.size() / chosen.size()];
  return chosen;
}

}  // namespace

SamplingHook::SamplingHook(const OutputConfig& output, const Inputs& inputs, Generator generator,
                           Group& group, RunState& state, std::function<void()> pause)
    : output_(output),
      inputs_(inputs),
      generator_(std::move(generator)),
      group_(group),
      state_(state),
      pause_(std::move(pause)),
      checked_(
          spread_over(inputs.data.eval, inputs.model.spec.head.gives_reward() ? 0 : output.check_prompts)) {}

void SamplingHook::on_start() {
  // A resume may have other prompts, and the starting model is then gone.
  const Json earlier = std::exchange(state_.samples, Json::array());
  for (const std::string& prompt : output_.sample_prompts) {
    const auto same = std::find_if(earlier.begin(), earlier.end(),
                                   [&](const Json& sample) { return sample.at("prompt") == prompt; });
    state_.samples.push_back(same != earlier.end() ? *same : Json{{"prompt", prompt}});
  }
  if (member(state_.answers, "prompts") != checked_.size() ||
      member(state_.answers, "max_tokens") != output_.sample_max_tokens)
    describe_checked();
  if (state_.step == 0) decode("before");
}

void SamplingHook::describe_checked() {
  constexpr int64_t kShownTokens = 64;
  state_.answers = Json::object();
  if (checked_.empty()) return;
  Json texts;
  std::vector<Generation> own;
  for (const Example* example : checked_) {
    const TokenSpan end = example->prompt.last(std::min(std::ssize(example->prompt), kShownTokens));
    texts.push_back({{"prompt", (end.size() < example->prompt.size() ? "[…] " : "") +
                                    to_utf8(inputs_.tokenizer.decode(end))}});
    const TokenSpan best = example->answers[0];
    const TokenSpan start = best.first(std::min(std::ssize(best), output_.sample_max_tokens));
    own.push_back({{start.begin(), start.end()}, "", start.size() == best.size()});
  }
  state_.answers = {{"prompts", checked_.size()},
                    {"max_tokens", output_.sample_max_tokens},
                    {"held_out", summarize_answers(own)},
                    {"texts", texts}};
}

void SamplingHook::decode(const char* moment) {
  std::vector<Prompt> prompts;
  for (const Tokens& tokens : inputs_.sample_prompts) prompts.push_back({tokens, output_.sample_max_tokens});
  for (const Example* example : checked_) prompts.push_back({example->prompt, output_.sample_max_tokens});
  if (prompts.empty()) return;
  std::vector<std::vector<Generation>> answers;
  try {
    const Phase phase("samples", Phase::Kind::aside);
    const Waiting waiting("decoding the samples");
    answers = generator_.on_ranks(prompts, group_, state_.step == 0);
  } catch (const RunError& error) {
    warn(fmt::format("the samples were not decoded: {}", error.what()));  // No sample is worth the run.
    return;
  }
  if (state_.step == 0) pause_();

  std::vector<Generation> checked;
  for (size_t index = 0; index < answers.size(); ++index) {
    const Generation& made = answers[index].at(0);
    const bool is_sample = index < state_.samples.size();
    (is_sample ? state_.samples[index] : state_.answers["texts"][checked.size()])[moment] =
        made.marked_text();
    if (!is_sample) checked.push_back(made);
  }
  if (!checked.empty()) state_.answers[moment] = summarize_answers(checked);
}

}  // namespace prefopt
