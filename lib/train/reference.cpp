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

void score_run(Scorer scorer, StepSampler& sampler, int64_t last_step, RunState& state) {
  Stopwatch stopwatch;
  if (scorer.hides_data) notice("scoring the reference");
  const std::vector<Batch> rounds = sampler.first_uses(state.step, last_step);
  scorer.after_round = [&, pause = scorer.after_round] {
    if (!scorer.hides_data) state.reference_seconds += stopwatch.seconds();
    pause();
    stopwatch = {};
  };
  scorer.score_reference(rounds);
}

OtherReference::OtherReference(const ModelSpec& spec, const WeightFiles& files, const ops::Backend& backend,
                               int64_t memory_bytes)
    : parameters_(load_frozen(spec, files, backend, memory_bytes)), decoder_(spec, parameters_, backend) {}

}  // namespace prefopt
