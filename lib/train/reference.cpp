#include "train/reference.h"

#include "base/progress.h"

namespace prefopt {
namespace {

Parameters load_frozen(const ModelSpec& spec, const WeightFiles& files, const ops::Backend& backend,
                       int64_t memory_bytes) {
  const int64_t bytes = spec.layout().size() * static_cast<int64_t>(c10::elementSize(backend.type()));
  if (bytes >= memory_bytes) {
    throw InputError("model.reference takes {}, and this process may use {}; use a smaller one",
                     format_bytes(bytes), format_bytes(memory_bytes));
  }
  Parameters parameters(spec.layout(), backend.options, Parameters::Use::frozen);
  files.read_all(parameters);
  return parameters;
}

}  // namespace

void score_run(Scorer scorer, Sampler& sampler, int64_t steps, RunState& state) {
  Stopwatch stopwatch;
  std::vector<Batch> rounds;
  for (int64_t step = 1; step <= std::min(steps, sampler.steps_per_epoch()); ++step)
    rounds.push_back(sampler.step(step));
  scorer.after_round = [&, pause = scorer.after_round] {
    state.reference_seconds += stopwatch.seconds();
    pause();
    stopwatch = {};
  };
  scorer.score_reference(rounds);
}

OtherReference::OtherReference(const ModelSpec& spec, const WeightFiles& files, const ops::Backend& backend,
                               int64_t memory_bytes)
    : parameters_(load_frozen(spec, files, backend, memory_bytes)), decoder_(spec, parameters_, backend) {}

}  // namespace prefopt
