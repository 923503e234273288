#include "train/objective/kto.h"

#include "model/device/profile.h"

namespace prefopt {
namespace {

Example mismatch(const Example& own, const Example& other, int64_t max_length) {
  Example made = own;
  made.answers.clear();
  made.reference_logps.clear();
  for (const Answer& part : other.answers) {
    const size_t length = std::min(std::ssize(part), max_length - std::ssize(own.prompt));
    const Answer cut(part.first(length), part.weights.first(std::min(part.weights.size(), length)));
    if (cut.scored > 0 || made.answers.empty())
      made.answers.push_back(cut.scored > 0 ? cut : Answer(part.first(1)));
  }
  return made;
}

}  // namespace

std::vector<Example> make_mismatches(std::span<const Batch> steps, int64_t max_length) {
  std::vector<Example> mismatches;
  for (const Batch& step : steps) {
    // The first lap only finds the partner of the step's first example.
    const Example* partner = nullptr;
    for (size_t index = 1; index < 2 * step.size(); ++index) {
      const Example& own = *step[index % step.size()];
      const Example& before = *step[(index - 1) % step.size()];
      if (before.prompt_key != own.prompt_key) partner = &before;
      if (index >= step.size())
        mismatches.push_back(mismatch(own, partner != nullptr ? *partner : before, max_length));
    }
  }
  auto next = mismatches.begin();
  for (const Batch& step : steps) {
    for (Example* example : step) example->mismatch = &*next++;
  }
  return mismatches;
}

Batch mismatches_of(BatchView examples) {
  Batch mismatches;
  for (const Example* example : examples) {
    if (example->mismatch != nullptr) mismatches.push_back(example->mismatch);
  }
  return mismatches;
}

void set_kl_baseline(BatchView examples, const ScoreFunction& score) {
  const Phase phase("KL baseline");
  const Batch mismatches = mismatches_of(examples);
  if (mismatches.empty()) return;
  const std::vector<ExampleScores> scores = score(mismatches);
  double sum = 0;
  for (size_t index = 0; index < mismatches.size(); ++index) {
    for (size_t part = 0; const double reference : mismatches[index]->reference_logps)
      sum += scores[index][++part] - reference;
  }
  for (Example* example : examples)
    example->baseline = std::max(sum / static_cast<double>(mismatches.size()), 0.0);
}

}  // namespace prefopt
