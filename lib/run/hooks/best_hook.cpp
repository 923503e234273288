#include "run/hooks/best_hook.h"

#include <fmt/ranges.h>

#include "base/console/progress.h"
#include "report/metrics/evaluation.h"
#include "report/run_files.h"
#include "train/objective/held_out.h"

namespace prefopt {
namespace {

constexpr int kRecordFormat = 1;

double number_or_nan(const Json& object, const std::string& key) {
  return member(object, key).is_number() ? object[key].get<double>() : NAN;
}

std::string record_text(BestModel best) {
  best.format_version = kRecordFormat;
  best.path.reset();
  return dump_json(to_stored(best), 2) + "\n";
}

}  // namespace

void write_best_record(const fs::path& run, BestModel best) {
  write_file_atomically(run / run_files::kBest / run_files::kBestRecord, record_text(std::move(best)));
}

namespace {

/// The metrics that an evaluation of this run has. Only their names mean anything.
Json held_out_metrics(const Config& config, Dataset& data, const Objective& objective) {
  if (is_policy_gradient(config.objective)) {
    Json metrics{{"eval_reward", 0}};
    if (std::ranges::any_of(config.online.judge, &JudgeConfig::can_pass)) metrics["eval_pass_rate"] = 0;
    return metrics;
  }
  if (samples_each_step(config.objective)) return {{"eval_loss", 0}, {"eval_agreement", 0}};
  std::vector<ExampleScores> scores;
  for (const Example& example : data.eval) scores.emplace_back(1 + example.answers.size(), -1.0);
  const Json of_student{{"loss", 0}, {"kl", 0}, {"agreement", 0}, {"length", 1}};
  return summarize_held_out(data,
                            objective.has_teacher() ? std::vector(data.eval.size(), of_student)
                                                    : evaluate_scores(objective, batch_of(data.eval), scores),
                            [](BatchView /*part*/) { return 1; });
}

}  // namespace

void require_metric(const Config& config, Dataset& data, const Objective& objective) {
  if (!config.output.keep_best) return;
  const Json metrics = held_out_metrics(config, data, objective);
  if (metrics.contains(*config.output.keep_best)) return;
  std::vector<std::string> names;
  for (const auto& entry : metrics.items()) {
    if (HeldOutMetric::can_rank(entry.key())) names.push_back(entry.key());
  }
  throw InputError("output.keep_best: this run has no {}; choose one of {}", *config.output.keep_best,
                   fmt::join(names, ", "));
}

BestHook::BestHook(const Config& config, const RunFolder& folder, const Trainer& trainer, RunState& state,
                   const SavingHook& saving, CheckpointHook& checkpoints)
    : config_(config),
      metric_(config),
      folder_(folder),
      trainer_(trainer),
      state_(state),
      saving_(saving),
      checkpoints_(checkpoints) {}

void BestHook::on_start() {
  if (config_.keeps_best()) {
    const fs::path record = folder_.path() / run_files::kBest / run_files::kBestRecord;
    if (trainer_.group().leads()) finish_replacing();
    const Json stored = trainer_.group().broadcast(
        trainer_.group().leads() && fs::exists(record) ? read_json_object(record) : Json());
    if (member(stored, "format_version") > kRecordFormat)
      throw InputError("{}: a later prefopt wrote this; upgrade prefopt", record.string());
    in_json_file(record, [&] { from_stored(stored, kept_); });
    if (!kept_ && !std::isnan(state_.best.value))
      warn(
          fmt::format("{} is gone, so best/ gets the best of the evaluations from here on", record.string()));
  }
  follow_evaluation();
}

void BestHook::on_finish() {
  follow_evaluation();
  renew_ledger();
  widen_intervals();
  if (kept_ && kept_->step == 0)
    warn(fmt::format("no evaluation beat the starting model's {}, so best/ holds that model", metric_.name));
}

void BestHook::follow_evaluation() {
  const std::optional<int64_t>& patience = config_.training.early_stopping;
  const int64_t step = state_.step;
  RunState::BestSoFar& best = state_.best;
  if (!config_.keeps_best() || state_.evaluated_step != step || best.seen == step) return;
  const double value = number_or_nan(state_.latest_evaluation, metric_.name);
  const bool is_best = metric_.beats(value, best.value);
  best = {is_best ? value : best.value, is_best ? 0 : best.since + 1, step, best.count + (step > 0 ? 1 : 0)};
  // A step that is repeated after a resume replaces its first result, so the record matches the metrics.
  const bool repeats = is_best && kept_ && kept_->step == step;
  if (repeats || metric_.beats(value, kept_ ? kept_->value : NAN)) keep(value);
  renew_ledger();

  if (!patience || best.since < *patience || trainer_.source().ends_run(step)) return;
  state_.has_stopped_early = true;
  notice(fmt::format("stopping early after step {}: {} has not improved in {}", step, metric_.name,
                     counted(best.since, "evaluation")));
  checkpoints_.after_last_step();
}

void BestHook::keep(double value) {
  kept_ = BestModel{
      .metric = metric_.name, .step = state_.step, .value = value, .metrics = state_.latest_evaluation};
  saving_.save_copy(folder_.path() / run_files::kNextBest, {{run_files::kBestRecord, record_text(*kept_)}});
  if (trainer_.group().leads()) finish_replacing();
  trainer_.group().barrier_without_timeout();
  notice(fmt::format("step {} has the best {} so far, and is kept in best/", state_.step, metric_.name));
}

void BestHook::widen_intervals() {
  if (!kept_ || kept_->chosen_from) return;
  const int64_t count = std::max<int64_t>(state_.best.count, 1);
  kept_->metrics = widen_for_best_of(kept_->metrics, count);
  kept_->chosen_from = count;
  if (trainer_.group().leads()) write_best_record(folder_.path(), *kept_);
}

void BestHook::finish_replacing() const {
  const fs::path best = folder_.path() / run_files::kBest;
  const fs::path next = folder_.path() / run_files::kNextBest;
  if (!fs::exists(next)) return;
  // The old folder is moved aside first, so that best/ is never half there.
  if (fs::exists(best)) fs::rename(best, folder_.partial_result_path());
  publish(next, best);
  fs::remove_all(folder_.partial_result_path());
}

void BestHook::renew_ledger() const {
  if (!kept_ || !trainer_.group().leads()) return;
  for (const auto& [name, content] : with_ledger({}, folder_.path()))
    write_file_atomically(folder_.path() / run_files::kBest / name, content);
}

std::optional<BestModel> BestHook::describe() const {
  std::optional<BestModel> best = kept_;
  if (!best) return best;
  best->format_version.reset();
  best->path = folder_.path() / run_files::kBest;
  return best;
}

}  // namespace prefopt
