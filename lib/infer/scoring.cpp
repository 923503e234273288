#include "infer/scoring.h"

#include <ATen/ops/cat.h>

#include "base/arithmetic.h"
#include "base/progress.h"
#include "objective/tally.h"

namespace prefopt {
namespace {

/// Takes the scores of all of a batch's micro-batches, so that the host waits for the device once.
void record_reference(const std::vector<at::Tensor>& parts, BatchView batch) {
  const at::Tensor scores = at::cat(parts).cpu();
  const double* row = scores.data_ptr<double>();
  for (Example* example : batch) {
    example->reference_logps.assign(row + 1, row + scores.size(1));
    row += scores.size(1);
  }
}

}  // namespace

void score_reference(const Decoder& decoder, const Collator& collator, std::span<const Batch> steps) {
  int64_t total = 0;
  for (const Batch& step : steps) total += std::ssize(step);
  Progress progress("scoring the reference", total);
  int64_t done = 0;
  for (const Batch& step : steps) {
    std::vector<at::Tensor> scores;
    for (const BatchView batch : collator.cut(step)) {
      scores.push_back(decoder.score(bare_tensors(collator, batch, decoder.device())));
      progress.advance_to(done += std::ssize(batch));
    }
    record_reference(scores, step);
  }
}

Json evaluate(const Decoder& decoder, const Collator& collator, const Objective& objective,
              BatchView examples, bool is_reference) {
  Progress progress("evaluating", std::ssize(examples));
  const double weight = ratio(1, objective.divisor(examples));
  Tally tally(decoder.device());
  std::vector<at::Tensor> scores;
  int64_t done = 0;
  for (const BatchView batch : collator.cut(examples)) {
    const StreamTensors stream = bare_tensors(collator, batch, decoder.device(), weight);
    scores.push_back(decoder.score(stream));
    if (is_reference) stream.references.copy_(scores.back());
    tally.add(objective.evaluate(scores.back(), stream), stream.weights);
    progress.advance_to(done += std::ssize(batch));
  }
  if (is_reference) record_reference(scores, examples);
  return tally.take(std::ssize(examples));
}

}  // namespace prefopt
