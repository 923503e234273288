#include "infer/scoring.h"

#include <ATen/ops/cat.h>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "data/sampler.h"
#include "objective/tally.h"

namespace prefopt {
namespace {

/// Takes the scores of all of this rank's micro-batches, so that the host waits for the device once.
void record_reference(Group& group, const std::vector<at::Tensor>& parts, const std::vector<Batch>& shares) {
  Json own = Json::array();
  if (!parts.empty()) {
    const at::Tensor scores = at::cat(parts).cpu();
    for (int64_t index = 0; index < scores.size(0); ++index) {
      const double* row = scores.data_ptr<double>() + index * scores.size(1);
      own.push_back(std::vector(row + 1, row + scores.size(1)));
    }
  }
  const std::vector<Json> all = group.gather(own);
  for (size_t rank = 0; rank < shares.size(); ++rank) {
    for (size_t index = 0; Example* example : shares[rank])
      all[rank].at(index++).get_to(example->reference_logps);
  }
}

}  // namespace

std::vector<Batch> Scorer::rounds_of(BatchView examples) const {
  // Enough that no rank idles and a small step does not make for short streams.
  return cut_into_rounds(
      examples, round_up(std::max(collator.limits.effective, 8 * int64_t{group.size()}), group.size()));
}

void Scorer::score_reference(std::span<const Batch> rounds) const {
  const auto is_scored = [](const Example* example) { return !example->reference_logps.empty(); };
  int64_t total = 0;
  int64_t done = 0;
  for (const Batch& round : rounds) {
    total += std::ssize(round);
    done += std::ranges::count_if(round, is_scored);
  }
  std::optional<Progress> progress;
  if (!hides_data) progress.emplace("scoring the reference", total, Progress::Unit::count, done);
  for (Batch round : rounds) {
    std::erase_if(round, is_scored);
    if (round.empty()) continue;
    const std::vector<Batch> shares = collator.deal(round);
    std::vector<at::Tensor> scores;
    for (const BatchView batch : collator.cut(shares[group.rank()]))
      scores.push_back(decoder.score(bare_tensors(collator, batch, decoder.device())));
    record_reference(group, scores, shares);
    if (progress) progress->advance_to(done += std::ssize(round));
    after_round();
  }
}

Json Scorer::evaluate(const Objective& objective, BatchView examples, bool is_reference) const {
  Progress progress("evaluating", std::ssize(examples));
  const double weight = ratio(1, objective.divisor(examples));
  Tally tally(decoder.device());
  int64_t done = 0;
  for (const Batch& round : rounds_of(examples)) {
    const std::vector<Batch> shares = collator.deal(round);
    std::vector<at::Tensor> scores;
    for (const BatchView batch : collator.cut(shares[group.rank()])) {
      const StreamTensors stream = bare_tensors(collator, batch, decoder.device(), weight);
      scores.push_back(decoder.score(stream));
      if (is_reference) stream.references.copy_(scores.back());
      tally.add(objective.evaluate(scores.back(), stream), stream.weights);
    }
    if (is_reference) record_reference(group, scores, shares);
    progress.advance_to(done += std::ssize(round));
    if (done < std::ssize(examples)) after_round();
  }
  group.sum(tally.sums());
  return tally.take(std::ssize(examples));
}

}  // namespace prefopt
