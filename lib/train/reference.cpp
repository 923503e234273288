#include "train/reference.h"

#include "base/progress.h"
#include "infer/scoring.h"

namespace prefopt {

void score_run(const Decoder& reference, const Collator& collator, Sampler& sampler, int64_t steps) {
  std::vector<Batch> batches;
  for (int64_t step = 1; step <= std::min(steps, sampler.steps_per_epoch()); ++step)
    batches.push_back(sampler.step(step));
  score_reference(reference, collator, batches);
}

double score_with_other_model(const ModelSpec& spec, const WeightFiles& files, const ops::Backend& backend,
                              const Collator& collator, Sampler& sampler, int64_t steps,
                              std::span<Example> eval) {
  const int64_t bytes = spec.layout().size() * static_cast<int64_t>(c10::elementSize(backend.type()));
  if (bytes >= backend.usable_bytes()) {
    throw InputError("model.reference takes {}, and this process may use {}; use a smaller one",
                     format_bytes(bytes), format_bytes(backend.usable_bytes()));
  }
  const Parameters parameters(spec.layout(), backend.options, Parameters::Use::frozen);
  files.read_all(parameters);
  const Decoder decoder(spec, parameters, backend);
  if (!eval.empty()) score_reference(decoder, collator, std::array{batch_of(eval)});
  const Stopwatch stopwatch;
  score_run(decoder, collator, sampler, steps);
  return stopwatch.seconds();
}

}  // namespace prefopt
