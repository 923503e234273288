#include "run/saved_evaluation.h"

#include "base/console/progress.h"
#include "model/device/gpu.h"
#include "report/run_files.h"
#include "run/evaluate.h"
#include "run/held_out_evaluator.h"
#include "run/hooks/best_hook.h"
#include "train/dist/failure.h"

namespace prefopt {
namespace {

/// Evaluates a saved model in fp32. Returns nothing if it does not need fp32, or cannot be evaluated.
std::optional<Metrics> evaluate_in_fp32(Config config, const fs::path& model) {
  config.training.precision = Precision::fp32;
  config.training.memory_limit.reset();
  try {
    if (!Notes::read(ModelSource(model, "main", {})).needs_fp32) return std::nullopt;
    if (reads_pipe(config)) throw RunError("a pipe cannot be read again");
    notice(fmt::format("evaluating the saved {}/ in fp32", model.filename().string()));
    gpu::release_cache();
    Metrics line = evaluate(config, {.model = model, .base = {}, .pairs_file = {}});
    for (const char* key : {"model", "algo"}) line.erase(key);
    return line;
  } catch (const std::exception& error) {
    warn(
        fmt::format("the held-out figures are of the weights rounded to bf16, and not of the saved model "
                    "({}); `prefopt eval` gives its own",
                    Failure::of(error).first_line()));
    return std::nullopt;
  }
}

}  // namespace

void evaluate_saved_models(const RunFolder& folder, double epoch, Summary& summary) {
  if (auto line = evaluate_in_fp32(folder.config(), folder.result_path())) {
    summary.final_metrics.update(*line);
    line->update(Json{{"step", summary.steps.value_or(0)}, {"epoch", epoch}});
    File(folder.path() / run_files::kMetrics, File::Mode::append).write(dump_json(*line) + "\n");
  }
  std::optional<BestModel>& best = summary.best;
  if (!best) return;
  if (const auto line = evaluate_in_fp32(folder.config(), folder.path() / run_files::kBest)) {
    best->metrics = *line;
    best->value = member_or<double>(*line, best->metric, NAN);
    write_best_record(folder.path(), *best);
  }
}

}  // namespace prefopt
