#include "run/plan/workload.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/arithmetic.h"
#include "config/objectives.h"
#include "data/batch/sharing.h"
#include "model/device/memory.h"
#include "model/ops/backend.h"

namespace prefopt {
namespace {

/// The bytes of an Example with its buffers, its scores, and its entries in the sampler and in KnownScores.
constexpr int64_t kExampleBytes = 400;

}  // namespace

int64_t least_trunk(const Config& config, const ModelSpec& spec) {
  constexpr int64_t kWorthACall = 256;
  constexpr int64_t kWorthListing = 16;
  const TrainingConfig& training = config.training;
  if (pads_each_text(choose_padding(training))) return 0;
  if (!ops::Backend::wants_gpu(training)) return kWorthListing;
  const bool takes_trunks = std::ranges::all_of(spec.attention_heads, [&](const ops::Heads& heads) {
    return heads.uses_flash(ops::Backend::type_for(training, true)) &&
           (heads.window == 0 || heads.window >= 2 * config.data.max_length);
  });
  return takes_trunks ? kWorthACall : 0;
}

int64_t Hardware::memory_bytes(const TrainingConfig& training) const {
  return std::min(present_bytes, training.memory_limit.value_or(kUnlimitedBytes)) / ranks_per_memory;
}

Hardware Hardware::with_ranks(int count) const {
  Hardware changed = *this;
  changed.ranks = count;
  changed.ranks_per_host = std::min(count, kGpusInMachine);
  return changed;
}

void Workload::adapt(const AdapterSpec& its_adapter) {
  adapter = its_adapter;
  adapter_size = its_adapter.layout().size();
  bottleneck_size = its_adapter.bottleneck_size();
  keeps_units_apart = its_adapter.copies.empty() && !its_adapter.adapts_experts();
}

void Workload::allow_texts_of(int64_t length) {
  longest_text = length;
  example_tokens = answers * length;
  step_tokens = std::numeric_limits<int64_t>::max();
}

void Workload::survey_sharing(StepSampler& sampler, int64_t step_size, Collator collator) {
  collator.limits = {.effective = step_size,
                     .micro_pairs = step_size,
                     .micro_tokens = 1,
                     .shared_tokens = BatchSize::kNoLimit};
  for (int64_t number = 1; number <= divide_up(Sharing::kSurveyedExamples, step_size) &&
                           (number == 1 || sampler.epoch_at(number - 1) < 1);
       ++number) {
    const Batch step = collator.arrange(sampler.step(number));
    for (const BatchView batch : collator.cut(step)) {
      const Shape shape = collator.measure(batch);
      keys_per_token = std::clamp(divide_up(shape.keys + shape.trunk_keys, shape.tokens), keys_per_token,
                                  BatchSize::kMostKeysPerToken);
      if (batch.size() == 1 || shape.tokens <= group_tokens) continue;
      group_tokens = shape.tokens;
      const size_t half = batch.size() / 2;
      group_prefix = collator.measure(batch.first(half)).tokens +
                     collator.measure(batch.subspan(half)).tokens - shape.tokens;
    }
  }
}

std::vector<int64_t> Workload::bound_rounds(const Dataset& data, int64_t step_size, bool shares_prefix) {
  if (data.prompts.empty()) return {};
  answers = data.answers_per_prompt;
  std::vector<int64_t> lengths;
  TokenSpan common = data.prompts[0].tokens;
  for (const OnlinePrompt& prompt : data.prompts) {
    const int64_t own = std::ssize(prompt.tokens), text = own + prompt.max_tokens;
    // An answer's last token is only a target.
    lengths.push_back((shares_prefix ? own : answers * own) + answers * (prompt.max_tokens - 1));
    example_keys = std::max(example_keys, answers * (text - 1));
    keys_per_token = std::clamp(divide_up(answers * (text - 1), lengths.back()), keys_per_token,
                                BatchSize::kMostKeysPerToken);
    longest_text = std::max(longest_text, text);
    shortest_text = std::min(shortest_text, text);
    data_bytes += kExampleBytes + (own + answers * prompt.max_tokens) * int64_t{sizeof(Token)};
    common = common.first(std::ranges::mismatch(common, prompt.tokens).in1 - common.begin());
  }
  if (shares_prefix && step_size > 1) {
    group_prefix = std::ssize(common);
    group_tokens = std::min(Collator::kTokensPerRerun * group_prefix,
                            group_prefix + step_size * (std::ranges::max(lengths) - group_prefix));
  }
  return lengths;
}

void Workload::bound_episodes(const Config& config, const Dataset& data, int64_t step_size) {
  const int64_t samples = config.online.samples;
  int64_t longest_prompt = 0, longest_answer = 0;
  for (const auto* side : {&data.prompts, &data.eval_prompts}) {
    for (const OnlinePrompt& prompt : *side) {
      longest_prompt = std::max(longest_prompt, std::ssize(prompt.tokens));
      longest_answer = std::max(longest_answer, prompt.max_tokens);
    }
  }
  const int64_t common = group_prefix, own_prompt = longest_prompt - common;
  decoded_answers =
      std::min(step_size * samples, Generator::default_batch_size(ops::Backend::wants_gpu(config.training)));
  decoded_rows =
      common + (divide_up(decoded_answers, samples) + 1) * own_prompt + decoded_answers * longest_answer;
  step_tokens *= samples;
  if (!config.training.share_prefix) return;
  step_tokens = std::min(step_tokens, common + step_size * (own_prompt + samples * longest_answer));
  group_prefix = longest_prompt;
  group_tokens = std::min(Collator::kTokensPerRerun * longest_prompt, step_tokens);
  keys_per_token = std::clamp(
      divide_up(samples * (longest_prompt + longest_answer), own_prompt + samples * longest_answer),
      keys_per_token, BatchSize::kMostKeysPerToken);
}

Workload::Workload(const Config& config, const ModelShapes& shapes, int64_t step_size)
    : model(shapes.model.spec) {
  const auto is_reward_model = [](const JudgeConfig& judge) { return judge.model && !judge.url; };
  if (std::ranges::any_of(config.online.judge, is_reward_model))
    throw InputError(
        "a run whose judge is a reward model is planned from its prompts; name them in data.train");
  if (shapes.adapter) adapt(*shapes.adapter);
  if (shapes.reference) reference = shapes.reference->spec;
  const bool ranks =
      find_algorithm(config.objective.algo).needs == Needs::ranking && !samples_each_step(config.objective);
  answers = !ranks ? 1 : config.is_online() ? config.online.samples : 2;
  allow_texts_of(config.data.max_length);
  if (!samples_each_step(config.objective)) return;
  decoded_answers = std::min(step_size * config.online.samples,
                             Generator::default_batch_size(ops::Backend::wants_gpu(config.training)));
  decoded_rows = decoded_answers * longest_text;
}

Workload::Workload(const Config& config, Inputs& inputs, int64_t step_size)
    : model(inputs.model.spec), answers(is_sft(config.objective) ? 1 : 2) {
  if (inputs.adapter) adapt(*inputs.adapter);
  if (inputs.reference) reference = inputs.reference->spec;
  teacher_system_tokens = std::ssize(inputs.teacher_prompt.start());
  judge_size = inputs.judges.weight_elements();
  Dataset& data = inputs.data;
  if (config.privacy.is_enabled()) {
    allow_texts_of(config.data.max_length);
    if (config.privacy.unit_column) {
      group_tokens = example_tokens;
      group_prefix = longest_text / 2;
      keys_per_token = BatchSize::kMostKeysPerToken;
    }
    constexpr int64_t kUsualTokens = 512;
    data_bytes = data.units * (kExampleBytes + kUsualTokens * int64_t{sizeof(Token)});
    return;
  }
  if (find_algorithm(config.objective.algo).needs == Needs::thumbs) answers = 1;
  const Collator collator = model.head.fit(
      {.share_prefix = config.training.share_prefix, .least_trunk = least_trunk(config, model)});
  shortest_text = config.data.max_length;
  std::vector<int64_t> lengths = bound_rounds(data, step_size, collator.share_prefix);
  if (!data.train.empty()) {
    EpochSampler sampler(data.train, step_size, config.data, config.training.seed);
    survey_sharing(sampler, step_size, collator);
  }
  for (auto* examples : {&data.train, &data.eval}) {
    answers = std::max(answers, most_answers(*examples));
    for (Example& example : *examples) {
      const Shape alone = collator.measure(std::array{&example});
      lengths.push_back(alone.tokens);
      example_keys = std::max(example_keys, alone.keys + alone.trunk_keys);
      longest_text = std::max(longest_text, example.longest_text());
      shortest_text = std::min(shortest_text, example.longest_text());
      data_bytes +=
          kExampleBytes + (std::ssize(example.prompt) + example.answer_tokens()) * int64_t{sizeof(Token)};
    }
  }
  const auto end = lengths.begin() + std::min(step_size, std::ssize(lengths));
  std::ranges::partial_sort(lengths, end, std::greater());
  example_tokens = lengths.front();
  step_tokens = std::accumulate(lengths.begin(), end, int64_t{0});
  if (samples_each_step(config.objective)) bound_episodes(config, data, step_size);
}

}  // namespace prefopt
