#include "run/online/rounds_hook.h"

#include <numeric>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "device/gpu.h"
#include "device/profile.h"
#include "report/answer_metrics.h"
#include "report/evaluation.h"

namespace prefopt {

RoundsHook::RoundsHook(const Parts& parts, Generator generator)
    : run_(parts), generator_(std::move(generator)), group_(parts.trainer.group()) {
  generator_.samples = run_.config.online.samples;
  generator_.sampling.temperature = run_.config.online.temperature;
  tell_trainer();
}

void RoundsHook::tell_trainer() const {
  // In a schedule for the whole run, each round takes an equal part, however many steps it has.
  const bool spans_run = run_.config.online.schedule == "run";
  const int64_t steps = run_.sampler.steps(), rounds = spans_run ? run_.config.online.rounds : 1;
  const int64_t earlier_rounds = std::clamp<int64_t>(std::ssize(run_.state.rounds), 1, rounds) - 1;
  Schedule schedule(run_.config.training, rounds * steps, learning_rate_of(run_.config));
  schedule.earlier_steps = run_.sampler.earlier_steps() - earlier_rounds * steps;
  run_.trainer.begin_round(schedule, run_.sampler.earlier_steps() + steps, !has_more_rounds());
}

void RoundsHook::on_start() {
  if (run_.state.step == run_.sampler.earlier_steps()) score_reference();
  begin_rounds_until_one_has_steps();
}

void RoundsHook::on_step(const StepReport& report) {
  if (report.diverged || report.step < run_.trainer.last_step()) return;
  begin_rounds_until_one_has_steps();
  if (report.step < run_.trainer.last_step()) run_.logging.on_first_step();
}

void RoundsHook::begin_rounds_until_one_has_steps() {
  RunState& state = run_.state;
  while (state.step == run_.trainer.last_step() && has_more_rounds() && !state.has_stopped_early) {
    const int64_t number = std::ssize(state.rounds) + 1;
    run_.checkpoints.before_round();
    const RoundFile file = run_.sampler.file_of(number);
    if (group_.leads() && state.step == 0 && file.reopen_if_tied()) {
      // The later rounds were sampled from weights that this round may now change.
      for (int64_t later = number + 1; later <= run_.config.online.rounds; ++later) {
        const RoundFile stale = run_.sampler.file_of(later);
        fs::remove(stale.path());
        fs::remove(stale.unjudged_path());
      }
    }
    Round round = group_.broadcast(group_.leads() ? file.read() : Round());
    sample(number, file, round);
    judge(file, round);
    const double score = score_of(number, file, round);
    run_.sampler.load(round, state.step, run_.sampler.epoch_at(state.step));
    record(number, round, score);
    tell_trainer();
    score_reference();
  }
  if (run_.trainer.last_step() > 0) return;
  throw RunError(
      "in every round the judge gave all answers to each prompt the same score, so there is nothing to "
      "learn; read them in {}, and then make the judge give partial credit, or raise online.samples or "
      "online.temperature",
      run_.sampler.file_of(1).path().string());
}

void RoundsHook::sample(int64_t number, const RoundFile& file, Round& round) const {
  // Between two savings, each rank refills its batch this often, so that the batch is seldom half empty.
  constexpr int64_t kBatchesAtOnce = 16;
  const Phase phase("sampling", Phase::Kind::aside);
  std::vector<Prompt> prompts;
  std::vector<size_t> missing;
  for (const OnlinePrompt& prompt : run_.data.prompts) {
    if (round[prompts.size()].answers.empty()) missing.push_back(prompts.size());
    prompts.push_back({.tokens = prompt.tokens,
                       .max_tokens = prompt.max_tokens,
                       .is_chat = prompt.stated.row.form == Row::Form::messages});
  }
  count_repeats(prompts);
  if (group_.leads() && !file.is_finished()) file.save_unfinished(round);
  Generator generator = generator_;
  generator.sampling.seed = static_cast<uint64_t>(run_.config.training.seed) + number - 1;
  const size_t at_once = divide_up(kBatchesAtOnce * generator.batch_size, generator.samples) * group_.size();
  const std::string label = fmt::format("round {}: sampling", number);
  Progress progress(label, std::ssize(prompts), Progress::Unit::count,
                    std::ssize(prompts) - std::ssize(missing));
  for (std::span<const size_t> left = missing; !left.empty();) {
    const std::span<const size_t> part = left.first(std::min(at_once, left.size()));
    std::vector<Prompt> asked;
    for (const size_t index : part) asked.push_back(prompts[index]);
    const Waiting waiting(label);
    for (size_t index = 0; std::vector<Generation>& answers : generator.on_ranks(asked, group_, true))
      round[part[index++]].answers = std::move(answers);
    if (group_.leads()) file.append(round, part);
    run_.checkpoints.poll();
    left = left.subspan(part.size());
    progress.advance_to(std::ssize(prompts) - std::ssize(left));
  }
}

void RoundsHook::hold_contests(const RoundFile& file, const std::function<std::vector<Contest>()>& gather,
                               const std::function<void(std::vector<Contest>&)>& keep) const {
  const Phase phase("judging", Phase::Kind::aside);
  std::string failure;
  if (group_.leads()) {
    std::vector<Contest> contests = gather();
    try {
      if (!contests.empty() && !fits_in_memory([&] { run_.judge.score(contests); }))
        failure = "the judge ran out of memory";
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
    // Answers that the judge declined to rank tie, and so are not trained on.
    for (Contest& contest : contests) {
      if (!contest.refusal.empty()) contest.scores.assign(contest.answers.size(), 0.5);
    }
    keep(contests);
    if (generator_.decoder.backend().on_gpu()) gpu::release_cache();
  }
  group_.wait_patiently();
  run_.checkpoints.poll();
  if (failure = group_.broadcast(failure); failure.empty()) return;
  throw RunError(
      "{}. The round's samples are kept in {}, and the same command{} goes on from them; it may name another "
      "online.judge",
      failure, file.path().parent_path().string(),
      run_.config.output.overwrite ? ", without output.overwrite," : "");
}

void RoundsHook::judge(const RoundFile& file, Round& round) const {
  std::vector<RoundEntry*> unjudged;
  const auto gather = [&] {
    std::vector<Contest> contests;
    for (size_t index = 0; RoundEntry& entry : round) {
      const PromptRow& prompt = run_.data.prompts[index++].stated;
      if (!entry.scores.empty()) continue;
      unjudged.push_back(&entry);
      Contest& contest = contests.emplace_back(Contest{&prompt, {}});
      for (const Generation& made : entry.answers) contest.add(made);
    }
    return contests;
  };
  hold_contests(file, gather, [&](std::vector<Contest>& contests) {
    for (size_t index = 0; Contest& contest : contests) unjudged[index++]->scores = std::move(contest.scores);
    const bool is_whole =
        std::ranges::none_of(round, [](const RoundEntry& entry) { return entry.scores.empty(); });
    is_whole ? file.finish(round) : file.save_unfinished(round);
  });
  round = group_.broadcast(round);
}

double RoundsHook::score_of(int64_t number, const RoundFile& file, const Round& round) const {
  double sum = 0;
  if (!run_.judge.is_relative() || number == 1) {
    for (const RoundEntry& entry : round)
      sum += std::reduce(entry.scores.begin(), entry.scores.end()) / static_cast<double>(entry.scores.size());
    return sum / static_cast<double>(round.size());
  }
  const auto gather = [&] {
    std::vector<Contest> contests;
    for (const RoundEntry& first : run_.sampler.file_of(1).read()) {
      const size_t index = contests.size();
      if (first.answers.empty()) return std::vector<Contest>();  // The user has removed that file.
      contests.push_back(
          {&run_.data.prompts[index].stated, {round[index].answers[0].text, first.answers[0].text}});
    }
    return contests;
  };
  hold_contests(file, gather, [&](std::vector<Contest>& contests) {
    for (const Contest& contest : contests) sum += contest.scores.empty() ? 0 : contest.scores[0];
    sum /= static_cast<double>(contests.size());
  });
  return group_.broadcast(sum);
}

void RoundsHook::record(int64_t number, const Round& round, double score) const {
  std::vector<Generation> answers;
  int64_t untied = 0;
  for (const RoundEntry& entry : round) {
    answers.insert(answers.end(), entry.answers.begin(), entry.answers.end());
    untied += std::ranges::min(entry.scores) < std::ranges::max(entry.scores) ? 1 : 0;
  }
  const int64_t step = run_.state.step;
  Json line{{"step", step},
            {"epoch", run_.sampler.epoch_at(step)},
            {"online/round", number},
            {"online/score", score},
            {"online/untied_share", ratio(untied, std::ssize(round))}};
  const Json metrics = summarize_answers(answers);
  for (const auto& [name, value] : metrics.items()) line["online/" + name] = value;
  run_.metrics.append(run_.state.rounds.emplace_back(line));
  notice(fmt::format(
      "round {} of {}: score {:.4g}, {:.1f} tokens an answer, {} stop; {} of {} have a better and a worse "
      "answer",
      number, run_.config.online.rounds, score, metrics["length"].get<double>(),
      percent(metrics["stop_share"].get<double>()), untied, counted(std::ssize(round), "prompt")));
  if (run_.sampler.steps() == 0)
    warn(fmt::format("round {} trains nothing, since the judge preferred no answer to another", number));
}

void RoundsHook::score_reference() const {
  const Trainer& trainer = run_.trainer;
  if (!trainer.objective().needs_reference()) return;
  const Phase phase("reference");
  const Stopwatch stopwatch;
  Reference::Model model{
      {trainer.decoder(), trainer.collator(), group_, [this] { run_.checkpoints.poll(); }}};
  Reference::score(model, run_.sampler.first_uses(run_.state.step, trainer.last_step()));
  run_.state.reference_seconds += stopwatch.seconds();
}

}  // namespace prefopt
