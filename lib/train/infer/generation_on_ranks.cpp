// The part of Generator that splits prompts over the ranks of a run.

#include "base/console/stop.h"
#include "model/device/memory.h"
#include "train/infer/generation.h"

namespace prefopt {
namespace {

/// The answers of one rank. A sample that has not been decoded has no tokens.
struct RankAnswers {
  std::vector<std::vector<Generation>> by_prompt;
  std::string failure{};

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(RankAnswers, by_prompt, failure)
};

bool is_whole(const std::vector<Generation>& samples) {
  return std::ranges::none_of(samples, [](const Generation& made) { return made.tokens.empty(); });
}

RankAnswers answer_share(Generator generator, std::span<const Prompt> prompts, bool may_stop) {
  const int64_t samples = generator.samples;
  RankAnswers own{{prompts.size(), std::vector<Generation>(samples)}};
  const auto answer_the_rest = [&] {
    const auto first = std::ranges::find_if_not(own.by_prompt, is_whole) - own.by_prompt.begin();
    const auto keep = [&](int64_t number, Generation made, double /*seconds*/) {
      own.by_prompt[first + number / samples][number % samples] = std::move(made);
    };
    generator(prompts.subspan(first),
              {.on_answer = keep, .is_interrupted = [&] { return may_stop && stop_requested(); }});
  };
  const auto halve = [&] {
    generator.bytes /= 2;
    return (generator.batch_size /= 2) > 0;
  };
  try {
    if (!shrink_to_fit([&] { return fits_in_memory(answer_the_rest); }, halve))
      own.failure = "decoding ran out of memory, even for one answer at a time";
  } catch (const RunError& error) {
    own.failure = error.what();
  }
  return own;
}

}  // namespace

std::vector<std::vector<Generation>> Generator::on_ranks(std::span<const Prompt> prompts, Group& group,
                                                         bool may_stop) const {
  const size_t ranks = group.size();
  std::vector<Prompt> share;
  for (size_t index = group.rank(); index < prompts.size(); index += ranks) share.push_back(prompts[index]);
  const RankAnswers own = answer_share(*this, share, may_stop);
  decoder.serve_other_ranks();
  group.barrier_without_timeout();

  std::vector<RankAnswers> all = group.all_gather(own);
  for (const RankAnswers& rank : all) {
    if (!rank.failure.empty()) throw RunError("{}", rank.failure);
  }
  std::vector<std::vector<Generation>> answers(prompts.size());
  for (size_t index = 0; index < prompts.size(); ++index) {
    std::vector<Generation>& made = all[index % ranks].by_prompt[index / ranks];
    if (is_whole(made)) answers[index] = std::move(made);
  }
  return answers;
}

}  // namespace prefopt
