#include "infer/scoring.h"

#include "base/progress.h"
#include "objective/tally.h"

namespace prefopt {
namespace {

void record_reference(const at::Tensor& scores, BatchView batch) {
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
    for (const BatchView batch : collator.cut(step)) {
      record_reference(decoder.score(collator.collate(batch)), batch);
      progress.advance_to(done += std::ssize(batch));
    }
  }
}

Json evaluate(const Decoder& decoder, const Collator& collator, const Objective& objective,
              BatchView examples, bool is_reference) {
  Progress progress("evaluating", std::ssize(examples));
  Tally tally;
  int64_t done = 0;
  for (const BatchView batch : collator.cut(examples)) {
    const at::Tensor scores = decoder.score(collator.collate(batch));
    if (is_reference) record_reference(scores, batch);
    tally.add(objective.evaluate(scores, batch));
    progress.advance_to(done += std::ssize(batch));
  }
  return tally.means(objective.divisor(examples));
}

}  // namespace prefopt
