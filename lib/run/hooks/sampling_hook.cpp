#include "run/hooks/sampling_hook.h"

#include <unordered_set>

#include "base/console/progress.h"
#include "base/crypto/hash.h"
#include "base/text/unicode.h"
#include "model/device/profile.h"
#include "report/metrics/answer_metrics.h"

namespace prefopt {
namespace {

/// Picks up to `count` examples with different prompts, spread evenly over the rows.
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
                           Group& group, RunState& state, std::function<void()> pause, SharedStart* shared)
    : output_(output),
      inputs_(inputs),
      generator_(std::move(generator)),
      group_(group),
      state_(state),
      pause_(std::move(pause)),
      shared_(shared),
      checked_(spread_over(inputs.data.eval,
                           inputs.model.spec.head.has_reward_head() ? 0 : output.check_prompts)) {}

void SamplingHook::on_start() {
  // A resumed run may have new prompts. They get no answer from before training, since that model is gone.
  const std::vector<Sample> earlier = std::exchange(state_.samples, {});
  for (const std::string& prompt : output_.sample_prompts) {
    const auto same = std::ranges::find(earlier, prompt, &Sample::prompt);
    state_.samples.push_back(same != earlier.end() ? *same : Sample{prompt});
  }
  if (state_.answers.prompts != std::ssize(checked_) ||
      state_.answers.max_tokens != output_.sample_max_tokens)
    reset_checked_answers();
  if (state_.step == 0) decode(Moment::before);
}

void SamplingHook::reset_checked_answers() {
  constexpr int64_t kShownTokens = 64;
  state_.answers = {};
  if (checked_.empty()) return;
  std::vector<Sample> texts;
  std::vector<Generation> own;
  for (const Example* example : checked_) {
    const TokenSpan end = example->prompt.last(std::min(std::ssize(example->prompt), kShownTokens));
    texts.push_back(
        {(end.size() < example->prompt.size() ? "[…] " : "") + to_utf8(inputs_.tokenizer.decode(end))});
    const TokenSpan best = example->answers[0];
    const TokenSpan start = best.first(std::min(std::ssize(best), output_.sample_max_tokens));
    own.push_back({{start.begin(), start.end()}, "", start.size() == best.size()});
  }
  state_.answers = {std::ssize(checked_), output_.sample_max_tokens, summarize_answers(own), texts};
}

void SamplingHook::decode(Moment moment) {
  std::vector<Prompt> prompts;
  for (const Tokens& tokens : inputs_.sample_prompts) prompts.push_back({tokens, output_.sample_max_tokens});
  for (const Example* example : checked_) prompts.push_back({example->prompt, output_.sample_max_tokens});
  if (prompts.empty()) return;
  Digest key;
  key.add_field(std::to_string(output_.sample_max_tokens));
  for (const Prompt& prompt : prompts) key.add_field(bytes_in(prompt.tokens));
  std::vector<std::vector<Generation>> own;
  auto& answers = shared_ != nullptr && moment == Moment::before ? shared_->answers[key.hex()] : own;
  try {
    const Phase phase("samples", Phase::Kind::aside);
    const Waiting waiting("decoding the samples");
    if (answers.empty()) answers = generator_.on_ranks(prompts, group_, state_.step == 0);
  } catch (const RunError& error) {
    warn(fmt::format("the samples were not decoded: {}", error.what()));  // This must not fail the run.
    return;
  }
  if (state_.step == 0) pause_();

  std::vector<Generation> checked;
  for (size_t index = 0; index < answers.size(); ++index) {
    const Generation& generation = answers[index].at(0);
    const bool is_sample = index < state_.samples.size();
    Sample& sample = is_sample ? state_.samples[index] : state_.answers.texts[checked.size()];
    (moment == Moment::before ? sample.before : sample.after) = generation.marked_text();
    if (!is_sample) checked.push_back(generation);
  }
  if (!checked.empty())
    (moment == Moment::before ? state_.answers.before : state_.answers.after) = summarize_answers(checked);
}

}  // namespace prefopt
