#include "run/online/rounds.h"

#include "base/arithmetic.h"
#include "base/console/progress.h"
#include "data/encode/conversion.h"
#include "model/device/profile.h"
#include "report/metrics/answer_metrics.h"
#include "train/reference.h"

namespace prefopt {
namespace {

/// Makes a ranked list from the sampled token ids, since their text might tokenise differently.
Row list_of(const OnlinePrompt& prompt, const RoundEntry& entry) {
  Row row;
  row.form = Row::Form::ids;
  row.prompt = prompt.tokens;
  row.kind.feedback = Feedback::list;
  row.facts = prompt.stated.row.facts;
  row.facts.is_list = true;
  for (const Generation& generation : entry.answers)
    row.answers.push_back(Json::array({Json{{"ids", generation.tokens}}}));
  row.scores.assign(entry.scores.begin(), entry.scores.end());
  return row;
}

}  // namespace

Rounds::Rounds(const Config& config, Inputs& inputs, RoundSampler round_sampler, int64_t step_size,
               MetricsFile& metrics, const RunState& state, Group& group)
    : config_(config),
      inputs_(inputs),
      objective_(config.objective),
      round_sampler_(std::move(round_sampler)),
      step_size_(step_size),
      metrics_(metrics) {
  if (state.rounds.empty()) return;
  current_ = state.rounds.back();
  const RoundFile file = round_sampler_.file_of(current_.number);
  if (group.leads() && !file.is_finished())
    throw InputError(
        "{} is missing, and the checkpoint needs it; restore it from a copy, or set output.overwrite=true to "
        "start the run again",
        file.path().string());
  load(group.broadcast(group.leads() ? file.read() : Round()));
}

std::optional<Batch> Rounds::next(const Policy& policy, RunState& state) {
  while (state.step == last_step() && !is_last_round()) begin_next_round(policy, state);
  if (last_step() == 0)
    throw RunError(
        "in every round the judge gave all answers to each prompt the same score, so there is nothing to "
        "learn; read them in {}, and then make the judge give partial credit, or raise online.samples or "
        "online.temperature",
        round_sampler_.file_of(1).path().string());
  if (state.step == last_step() || !sampler_) return std::nullopt;
  if (state.step == current_.step) score_reference(policy, state);
  return sampler_->step(state.step + 1 - current_.step);
}

void Rounds::begin_next_round(const Policy& policy, RunState& state) {
  const int64_t number = current_.number + 1;
  std::ranges::for_each(policy.hooks, &Hook::before_rollouts);
  if (policy.group.leads() && state.step == 0) round_sampler_.reopen_if_tied(number);
  const Round round = round_sampler_.collect(number, policy);
  const double score = round_sampler_.score_of(number, round, policy);

  std::vector<Generation> answers;
  for (const RoundEntry& entry : round)
    answers.insert(answers.end(), entry.answers.begin(), entry.answers.end());
  const int64_t untied = std::ssize(round) - std::ranges::count_if(round, &RoundEntry::is_tied);
  current_ = {state.step,
              epoch_at(state.step),
              number,
              score,
              ratio(untied, std::ssize(round)),
              summarize_answers(answers)};
  load(round);
  metrics_.append(to_stored(state.rounds.emplace_back(current_)));
  notice(fmt::format(
      "round {} of {}: score {:.4g}, {:.1f} tokens an answer, {} stop; {} of {} have a better and a worse "
      "answer",
      number, config_.online.rounds, score, current_.answers.length, percent(current_.answers.stop_share),
      untied, counted(std::ssize(round), "prompt")));
  if (steps() == 0)
    warn(fmt::format("round {} trains nothing, since the judge preferred no answer to another", number));
}

void Rounds::load(const Round& round) {
  Dataset& data = inputs_.data;
  const EncodingSettings settings{
      .row = {.columns = {}, .needs = find_algorithm(config_.objective.algo).needs},
      .max_rows = {},
      .limits = {data.max_length, data.max_length - 1}};
  encoded_.clear();
  for (size_t index = 0; const RoundEntry& entry : round) {
    const OnlinePrompt& prompt = data.prompts[index++];
    // If all answers tie, even SFT has no best one to learn.
    if (entry.is_tied()) continue;
    RowFindings findings;
    Converted converted = convert_row(list_of(prompt, entry), settings, inputs_.encoder, findings);
    std::ranges::move(converted.examples, std::back_inserter(encoded_));
  }
  data.train = examples_of(encoded_);
  data.train_mismatches.clear();
  sampler_.reset();
  if (encoded_.empty()) return;
  sampler_ = std::make_unique<EpochSampler>(data.train, step_size_, config_.data, config_.training.seed);
  objective_.add_training_texts(data, *sampler_);
}

void Rounds::score_reference(const Policy& policy, RunState& state) {
  if (!objective_.needs_reference() || !sampler_) return;
  const Phase phase("reference");
  const Stopwatch stopwatch;
  Reference::Model model{{policy.decoder, policy.collator, policy.group, [&] { policy.pause(); }}};
  Reference::score(model, sampler_->first_uses(0, steps()));
  state.reference_seconds += stopwatch.seconds();
}

int64_t Rounds::steps() const {
  const TrainingConfig& training = config_.training;
  return sampler_ ? training.max_steps.value_or(ceil_fraction(training.epochs, sampler_->steps_per_epoch()))
                  : 0;
}

// In a schedule for the whole run, each round takes an equal part, however many steps it has.
Schedule Rounds::schedule() const {
  const int64_t rounds = config_.online.schedule == ScheduleSpan::run ? config_.online.rounds : 1;
  return {config_.training, rounds * steps(), learning_rate_of(config_)};
}

double Rounds::learning_rate(int64_t step) const {
  const int64_t earlier_rounds = config_.online.schedule == ScheduleSpan::run ? current_.number - 1 : 0;
  return schedule().rate(earlier_rounds * steps() + step - current_.step);
}

double Rounds::epoch_at(int64_t step) const {
  return current_.epoch + (sampler_ ? sampler_->epoch_at(step - current_.step) : 0);
}

}  // namespace prefopt
