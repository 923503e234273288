#include "run/online/student_samples.h"

#include "base/arithmetic.h"
#include "train/objective/held_out.h"

namespace prefopt {

Answer readable_part(const Episode& episode, const Teacher& teacher) {
  const TokenSpan tokens = episode.tokens;
  // A text's last token is only predicted, and never read.
  const auto last =
      std::find_if(tokens.begin(), tokens.end() - 1, [&](Token id) { return id >= teacher.vocabulary(); });
  return TokenSpan(tokens.begin(), last + 1);
}

Evaluation evaluate_student(const Dataset& data, const EpisodeSampler& sampler, const Objective& objective,
                            Teacher& teacher, Scorer& scorer) {
  const std::vector<EpisodeGroup> groups = sampler.sample_held_out(scorer.decoder(), [&] { scorer.pause(); });
  std::vector<Example> examples;
  for (size_t index = 0; const OnlinePrompt& prompt : data.eval_prompts) {
    for (const Episode& episode : groups[index++])
      examples.emplace_back(prompt.as_example()).answers.push_back(readable_part(episode, teacher));
  }
  const Batch batch = batch_of(examples);
  // The states of a step that is about to be taken stay.
  const int64_t of_step = teacher.states().rows();
  teacher.score(batch);
  const std::vector<Json> results = evaluate_examples(objective, batch, scorer);
  teacher.states().truncate(of_step);

  Evaluation evaluation{summarize_evaluation(batch, results, objective.divisor(batch)), {}};
  evaluation.metrics.update(
      Json{{"eval_data/rows", groups.size()}, {"eval_cut_share", sampler.summarize(groups)["cut_share"]}});
  const double tokens_of_prompt = ratio(objective.divisor(batch), std::ssize(groups));
  for (std::span left = results; !left.empty(); left = left.subspan(groups[0].size())) {
    double loss = 0;
    for (const Json& result : left.first(groups[0].size())) loss += result["loss"].get<double>();
    evaluation.results.push_back({{"loss", loss / tokens_of_prompt}});
  }
  return evaluation;
}

}  // namespace prefopt
