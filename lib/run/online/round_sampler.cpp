#include "run/online/round_sampler.h"

#include <numeric>

#include "base/arithmetic.h"
#include "base/console/progress.h"
#include "config/options/online_types.h"
#include "model/device/gpu.h"
#include "model/device/profile.h"

namespace prefopt {

RoundFile RoundSampler::file_of(int64_t number) const {
  // The timeout and the parallelism do not affect the scores, so the judge's digest leaves them out.
  std::vector<JudgeConfig> judges = config_.online.judge;
  for (JudgeConfig& judge : judges) {
    judge.timeout_seconds.reset();
    judge.parallel.reset();
  }
  return {run_, number, inputs_.data.prompts, digest_of(judges_type().write(judges)).substr(0, 8)};
}

void RoundSampler::reopen_if_tied(int64_t number) const {
  if (!file_of(number).reopen_if_tied()) return;
  // The later rounds were sampled from weights that this round may now change.
  while (++number <= config_.online.rounds) {
    const RoundFile stale = file_of(number);
    fs::remove(stale.path());
    fs::remove(stale.unjudged_path());
  }
}

Round RoundSampler::collect(int64_t number, const Policy& policy) const {
  const RoundFile file = file_of(number);
  Round round = policy.group.broadcast(policy.group.leads() ? file.read() : Round());
  sample(number, policy, round);
  judge(file, policy, round);
  return round;
}

void RoundSampler::sample(int64_t number, const Policy& policy, Round& round) const {
  // Each rank decodes this many batches between two writes of the file, so its batch is seldom half empty.
  constexpr int64_t kBatchesAtOnce = 16;
  const Phase phase("sampling", Phase::Kind::aside);
  std::vector<Prompt> prompts;
  std::vector<size_t> missing;
  for (const OnlinePrompt& prompt : inputs_.data.prompts) {
    if (round[prompts.size()].answers.empty()) missing.push_back(prompts.size());
    prompts.push_back(prompt_of(prompt));
  }
  count_repeats(prompts);
  const RoundFile file = file_of(number);
  if (policy.group.leads() && !file.is_finished()) file.save_unfinished(round);
  Generator generator = inputs_.generator(policy.decoder, decoding_bytes_);
  generator.samples = config_.online.samples;
  generator.sampling.temperature = config_.online.temperature;
  generator.sampling.seed = static_cast<uint64_t>(config_.training.seed) + number - 1;
  const size_t at_once =
      divide_up(kBatchesAtOnce * generator.batch_size, generator.samples) * policy.group.size();
  const std::string label = fmt::format("round {}: sampling", number);
  Progress progress(label, std::ssize(prompts), Progress::Unit::count,
                    std::ssize(prompts) - std::ssize(missing));
  for (std::span<const size_t> left = missing; !left.empty();) {
    const std::span<const size_t> part = left.first(std::min(at_once, left.size()));
    std::vector<Prompt> asked;
    for (const size_t index : part) asked.push_back(prompts[index]);
    const Waiting waiting(label);
    for (size_t index = 0; std::vector<Generation>& answers : generator.on_ranks(asked, policy.group, true))
      round[part[index++]].answers = std::move(answers);
    if (policy.group.leads()) file.append(round, part);
    policy.pause();
    left = left.subspan(part.size());
    progress.advance_to(std::ssize(prompts) - std::ssize(left));
  }
}

void RoundSampler::judge_groups(const Policy& policy, const std::function<Groups()>& gather,
                                const std::function<void(Groups&)>& keep) const {
  const Phase phase("judging", Phase::Kind::aside);
  std::string failure;
  if (policy.group.leads()) {
    Groups groups = gather();
    try {
      if (!groups.empty() && !fits_in_memory([&] { inputs_.judges.score(groups); }))
        failure = "the judge ran out of memory";
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
    // Answers that the judge declined to rank tie, and so are not trained on.
    for (AnswerGroup& group : groups) {
      if (!group.refusal.empty()) group.scores.assign(group.answers.size(), 0.5);
    }
    keep(groups);
    gpu::release_cache();
  }
  policy.group.barrier_without_timeout();
  policy.pause();
  if (failure = policy.group.broadcast(failure); failure.empty()) return;
  throw RunError(
      "{}. The round's samples are kept in {}, and the same command{} goes on from them; it may name another "
      "online.judge",
      failure, file_of(1).path().parent_path().string(),
      config_.output.overwrite ? ", without output.overwrite," : "");
}

void RoundSampler::judge(const RoundFile& file, const Policy& policy, Round& round) const {
  std::vector<RoundEntry*> unjudged;
  const auto gather = [&] {
    Groups groups;
    for (size_t index = 0; RoundEntry& entry : round) {
      const PromptRow& prompt = inputs_.data.prompts[index++].stated;
      if (!entry.scores.empty()) continue;
      unjudged.push_back(&entry);
      AnswerGroup& group = groups.emplace_back(AnswerGroup{&prompt, {}});
      for (const Generation& generation : entry.answers) group.add(generation);
    }
    return groups;
  };
  judge_groups(policy, gather, [&](Groups& groups) {
    for (size_t index = 0; AnswerGroup& group : groups) unjudged[index++]->scores = std::move(group.scores);
    const bool is_whole =
        std::ranges::none_of(round, [](const RoundEntry& entry) { return entry.scores.empty(); });
    is_whole ? file.finish(round) : file.save_unfinished(round);
  });
  round = policy.group.broadcast(round);
}

double RoundSampler::score_of(int64_t number, const Round& round, const Policy& policy) const {
  double sum = 0;
  if (!inputs_.judges.is_relative() || number == 1) {
    for (const RoundEntry& entry : round)
      sum += std::reduce(entry.scores.begin(), entry.scores.end()) / static_cast<double>(entry.scores.size());
    return sum / static_cast<double>(round.size());
  }
  const auto gather = [&] {
    Groups groups;
    for (const RoundEntry& first : file_of(1).read()) {
      const size_t index = groups.size();
      if (first.answers.empty()) return Groups();  // The user has removed that file.
      groups.push_back(
          {&inputs_.data.prompts[index].stated, {round[index].answers[0].text, first.answers[0].text}});
    }
    return groups;
  };
  judge_groups(policy, gather, [&](Groups& groups) {
    for (const AnswerGroup& group : groups) sum += group.scores.empty() ? 0 : group.scores[0];
    sum /= static_cast<double>(groups.size());
  });
  return policy.group.broadcast(sum);
}

}  // namespace prefopt
