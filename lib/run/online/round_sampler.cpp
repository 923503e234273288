#include "run/online/round_sampler.h"

#include "base/arithmetic.h"
#include "batch/mismatches.h"
#include "config/judge_type.h"
#include "data/conversion.h"

namespace prefopt {
namespace {

/// A ranked list of the very ids that were sampled. Their text might be tokenised otherwise.
Row list_of(const OnlinePrompt& prompt, const RoundEntry& entry) {
  Row row;
  row.form = Row::Form::ids;
  row.prompt = prompt.tokens;
  row.feedback = Feedback::list;
  row.facts = prompt.stated.row.facts;
  row.facts.is_list = true;
  for (const Generation& made : entry.answers)
    row.answers.push_back(Json::array({Json{{"ids", made.tokens}}}));
  row.scores.assign(entry.scores.begin(), entry.scores.end());
  return row;
}

}  // namespace

RoundSampler::RoundSampler(const Config& config, Dataset& data, const Encoder& encoder, int64_t step_size,
                           fs::path run, const RunState& state, Group& group)
    : config_(config), data_(data), encoder_(encoder), step_size_(step_size), run_(std::move(run)) {
  data.train.clear();
  if (state.rounds.empty()) return;
  const RoundFile file = file_of(std::ssize(state.rounds));
  if (group.leads() && !file.is_finished())
    throw InputError(
        "{} is missing, and the checkpoint needs it; restore it from a copy, or set output.overwrite=true to "
        "start the run again",
        file.path().string());
  const Json& latest = state.rounds.back();
  load(group.broadcast(group.leads() ? file.read() : Round()), latest.at("step"), latest.at("epoch"));
}

RoundFile RoundSampler::file_of(int64_t number) const {
  // A judge that only gets more time is the same judge.
  JudgeConfig judge = config_.online.judge.value_or(JudgeConfig());
  judge.timeout_seconds.reset();
  judge.parallel.reset();
  return {run_, number, data_.prompts, digest_of(judge_type().write(judge)).substr(0, 8)};
}

void RoundSampler::load(const Round& round, int64_t earlier_steps, double earlier_epochs) {
  const Algorithm& algorithm = find_algorithm(config_.objective.algo);
  const Tokenising settings{.row = {.columns = {}, .needs = algorithm.needs},
                            .max_rows = {},
                            .limits = {data_.max_length, data_.max_length - 1}};
  encoded_.clear();
  for (size_t index = 0; const RoundEntry& entry : round) {
    const OnlinePrompt& prompt = data_.prompts[index++];
    // Where all answers tie, not even SFT has a best one to learn.
    if (std::ranges::min(entry.scores) == std::ranges::max(entry.scores)) continue;
    RowRemarks remarks;
    Converted converted = convert_row(list_of(prompt, entry), settings, encoder_, remarks);
    std::ranges::move(converted.examples, std::back_inserter(encoded_));
  }
  data_.train = examples_of(encoded_);
  data_.train_mismatches.clear();
  earlier_steps_ = earlier_steps;
  earlier_epochs_ = earlier_epochs;
  sampler_ = encoded_.empty() ? nullptr : std::make_unique<Sampler>(data_.train, step_size_, config_);
  if (sampler_ && algorithm.has_kl_baseline)
    data_.train_mismatches = make_mismatches(*sampler_, data_.max_length);
}

int64_t RoundSampler::steps() const {
  const TrainingConfig& training = config_.training;
  return sampler_ ? training.max_steps.value_or(ceil_fraction(training.epochs, sampler_->steps_per_epoch()))
                  : 0;
}

double RoundSampler::epoch_at(int64_t number) const {
  return earlier_epochs_ + (sampler_ ? sampler_->epoch_at(number - earlier_steps_) : 0);
}

std::vector<Batch> RoundSampler::first_uses(int64_t /*done*/, int64_t /*last*/) {
  return sampler_ ? sampler_->first_uses(0, steps()) : std::vector<Batch>();
}

}  // namespace prefopt
