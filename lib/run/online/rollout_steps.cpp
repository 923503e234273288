#include "run/online/rollout_steps.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/console/progress.h"
#include "base/quantities.h"
#include "model/device/profile.h"
#include "report/metrics/episode_metrics.h"
#include "report/run_files.h"
#include "run/online/student_samples.h"
#include "run/run_settings.h"
#include "train/rollout/advantages.h"

namespace prefopt {

namespace {

/// The file of a checkpoint that has the episodes of a batch which is still being reused.
constexpr const char* kEpisodesFile = "episodes.cbor";
constexpr int kEpisodesFormat = 1;

std::vector<Example> rows_without_answers(std::span<const OnlinePrompt> prompts) {
  std::vector<Example> rows;
  for (const OnlinePrompt& prompt : prompts) rows.push_back(prompt.as_example());
  return rows;
}

/// Runs `work`, which samples. If a judge or a tool's server fails, the run is saved before it ends.
auto saving_on_failure(const Policy& policy, const Config& config, const auto& work) {
  try {
    return work();
  } catch (const RunError& error) {
    policy.pause();  // A scheduler's signal may have ended the judge too.
    std::ranges::for_each(policy.hooks, &Hook::before_failure);
    throw RunError("{}. No step is lost, and the same command{} resumes the run", error.what(),
                   config.output.overwrite ? ", without output.overwrite," : "");
  }
}

}  // namespace

RolloutSteps::RolloutSteps(const Config& config, Inputs& inputs, EpisodeSampler sampler, int64_t step_size,
                           const fs::path& run, const Checkpoint* resumed)
    : config_(config),
      inputs_(inputs),
      sampler_(sampler),
      file_path_(run / run_files::kRollouts),
      rows_(rows_without_answers(inputs.data.prompts)),
      order_(rows_, step_size, config.data, config.training.seed),
      schedule_(config.training, count_steps(config, inputs.data, step_size), learning_rate_of(config)) {
  if (resumed == nullptr || !resumed->manifest.files.contains(kEpisodesFile)) return;
  const File file(resumed->path / kEpisodesFile, File::Mode::read);
  const Json stored = Json::from_cbor(std::string_view(file.map().get(), file.size()));
  if (stored.at("format_version") > kEpisodesFormat)
    throw InputError("{}: a later prefopt wrote this; upgrade prefopt", resumed->path.string());
  choose_prompts(resumed->manifest.state.step);
  stored.at("groups").get_to(groups_);
  make_examples();
}

std::map<std::string, std::string> RolloutSteps::files_after(int64_t step) const {
  if (starts_batch(step + 1) || step == last_step()) return {};
  std::string bytes;
  Json::to_cbor({{"format_version", kEpisodesFormat}, {"groups", groups_}}, bytes);
  return {{kEpisodesFile, std::move(bytes)}};
}

std::optional<Batch> RolloutSteps::next(const Policy& policy, RunState& state) {
  if (state.step >= last_step()) return std::nullopt;
  const Stopwatch stopwatch;
  if (const int64_t step = state.step + 1; starts_batch(step)) {
    choose_prompts(step);
    groups_ = saving_on_failure(policy, config_, [&] {
      const Phase phase("sampling");
      return sampler_.sample(prompts_, batch_of_step(step), policy.decoder, [&] { policy.pause(); });
    });
    if (teacher_ != nullptr) {
      make_examples();
      teacher_->states().truncate(0);
      teacher_->score(batch_of(examples_));
    } else {
      stop_if_hopeless(policy, state);
      prepare_loss(policy);
    }
  }
  seconds_ = stopwatch.seconds();
  return batch_of(examples_);
}

void RolloutSteps::choose_prompts(int64_t step) {
  prompts_.clear();
  for (const Example* row : order_.step(batch_of_step(step)))
    prompts_.push_back(&inputs_.data.prompts[row - rows_.data()]);
}

void RolloutSteps::prepare_loss(const Policy& policy) {
  const Phase phase("reference");
  const ObjectiveConfig& objective = config_.objective;
  // Without a KL term the advantages are known already, and the episodes that have none are never run.
  if (!reference_) set_advantages(objective, groups_);
  make_examples();
  if (!reference_ && config_.online.reuse == 1) return;
  const Batch scored =
      reference_ ? batch_of(examples_) : Objective(objective).with_gradient(batch_of(examples_));
  const auto score = [&](const Decoder& decoder, std::vector<double> Episode::* log_probs) {
    auto scores = Scorer(decoder, policy.collator, policy.group).score_batch(scored, Scorer::Unit::token);
    for (size_t index = 0; const Example* example : scored) {
      const int64_t number = example - examples_.data();
      groups_[number / config_.online.samples][number % config_.online.samples].*log_probs =
          std::move(scores[index++]);
    }
  };
  if (reference_) score(*reference_, &Episode::reference_log_probs);
  // The sampler's own log-probs would do in fp32. In bf16 their rounding differs from that of a training
  // pass.
  if (config_.online.reuse > 1 || (reference_ && objective.algo == Algo::rloo))
    score(policy.decoder, &Episode::old_log_probs);
  if (reference_) set_advantages(objective, groups_);
  make_examples();
}

void RolloutSteps::make_examples() {
  columns_.clear();
  examples_.clear();
  for (size_t index = 0; index < groups_.size(); ++index) {
    for (const Episode& episode : groups_[index]) {
      std::vector<TokenColumns>& columns =
          columns_.emplace_back(episode.tokens.size(), TokenColumns{static_cast<float>(episode.advantage)});
      for (size_t token = 0, own = 0; token < columns.size(); ++token) {
        if (!episode.weights.empty() && episode.weights[token] == 0) continue;
        if (!episode.old_log_probs.empty())
          columns[token].old_log_prob = static_cast<float>(episode.old_log_probs[own]);
        if (!episode.reference_log_probs.empty())
          columns[token].reference_log_prob = static_cast<float>(episode.reference_log_probs[own]);
        ++own;
      }
      Example& example = examples_.emplace_back(rows_[prompts_[index] - inputs_.data.prompts.data()]);
      example.answers.emplace_back(teacher_ != nullptr ? readable_part(episode, *teacher_) : episode.answer())
          .columns = columns;
    }
  }
}

RunState::Rollouts RolloutSteps::progress_with_batch(RunState::Rollouts progress) const {
  for (const EpisodeGroup& group : groups_) {
    ++progress.prompts;
    progress.untied_prompts += is_tied(group) ? 0 : 1;
    progress.ended_episodes += std::ranges::count(group, Finish::stop, &Episode::finish);
  }
  return progress;
}

void RolloutSteps::stop_if_hopeless(const Policy& policy, const RunState& state) {
  const auto [prompts, untied, ended, file_bytes] = progress_with_batch(state.rollouts);
  if (untied > 0 && ended > 0) return;
  std::vector<std::string> causes;
  if (ended == 0)
    causes.push_back(
        fmt::format("every answer so far is cut off, so none shows the model how to finish; raise "
                    "online.max_tokens from {}{}",
                    config_.online.max_tokens, inputs_.tools ? ", or online.max_turns" : ""));
  if (untied == 0)
    causes.push_back(
        fmt::format("all the answers to each prompt so far have the same reward, so there is nothing to "
                    "learn; check the judge{}, add one that gives partial credit, use easier or harder "
                    "prompts, or raise online.samples or online.temperature",
                    inputs_.tools ? ", the tools and online.max_turns" : ""));
  const std::string cause = fmt::to_string(fmt::join(causes, ". Also, "));
  const bool is_last = batch_of_step(state.step + 1) == batch_of_step(last_step());
  const std::optional<int64_t>& patience = config_.online.patience;
  if (!patience || (prompts < *patience && (!is_last || untied > 0))) {
    if (state.step == 0) warn_unrecorded(cause);
    return;
  }
  std::ranges::for_each(policy.hooks, &Hook::before_failure);
  if (file_) file_->append(state.step + 1, prompts_, groups_);
  throw RunError(
      "stopped after {}: {}. {}With other settings, add output.overwrite=true. To go on all the same, set "
      "online.patience=null",
      counted(prompts, "prompt"), cause,
      config_.output.save_rollouts ? fmt::format("The answers are in {}. ", file_path_.string()) : "");
}

StepSource::Preparation RolloutSteps::preparation() const {
  Metrics metrics = sampler_.summarize(groups_);
  metrics["perf/sampling_seconds"] = seconds_;
  return {metrics, seconds_};
}

void RolloutSteps::open_file(const RunState& state) {
  if (config_.output.save_rollouts) file_.emplace(file_path_, state.rollouts.file_bytes);
}

void RolloutSteps::record(RunState& state) {
  if (!starts_batch(state.step)) return;
  state.rollouts = progress_with_batch(state.rollouts);
  if (file_) state.rollouts.file_bytes = file_->append(state.step, prompts_, groups_);
  if (teacher_ != nullptr || !inputs_.data.eval_prompts.empty()) return;
  state.episodes.emplace(pick_shown_episodes(groups_, rows_of(prompts_))).step = state.step;
}

Metrics RolloutSteps::evaluate(const Policy& policy, RunState& state) const {
  if (teacher_ != nullptr) {
    Scorer scorer(policy.decoder, policy.collator, policy.group, [&] { policy.pause(); });
    return evaluate_student(inputs_.data, sampler_, Objective(config_.objective), *teacher_, scorer).metrics;
  }
  auto [metrics, shown, rewards] = saving_on_failure(
      policy, config_, [&] { return sampler_.evaluate(policy.decoder, [&] { policy.pause(); }); });
  state.episodes = {state.step, true, std::move(shown.best), std::move(shown.worst)};
  return std::move(metrics);
}

}  // namespace prefopt
