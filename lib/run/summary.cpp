#include "run/summary.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>
#include <torch/version.h>

#include <ranges>

#include "base/console/progress.h"
#include "base/crypto/hash.h"
#include "base/text/unicode.h"
#include "model/device/profile.h"
#include "report/disclosure.h"
#include "report/findings/facts.h"
#include "report/findings/privacy_statement.h"
#include "report/findings/warnings.h"
#include "report/metrics/answer_metrics.h"
#include "report/metrics/episode_metrics.h"
#include "report/metrics/evaluation.h"
#include "report/pages/model_card.h"
#include "report/pages/page.h"
#include "report/run_files.h"
#include "saved/serving.h"
#include "train/dist/agreement.h"

namespace prefopt {
namespace {

/// Writes a file that only describes a run. A failure is a warning, since it must not fail the run.
bool try_to_write(const fs::path& path, const std::function<std::string()>& content,
                  Readers readers = Readers::anyone) {
  try {
    write_file_atomically(path, content(), readers);
    return true;
  } catch (const std::exception& error) {
    warn(fmt::format("{} was not written ({})", path.string(), error.what()));
    return false;
  }
}

/// Formats the main held-out metrics. Each line starts with `rows`.
std::string describe_held_out(std::string_view rows, const Json& first, const Json& last) {
  std::string text;
  for (const auto& row :
       tabulate(std::array{describe_episodes(first, "eval_"), describe_episodes(last, "eval_")})) {
    if (row[0] == "reward" || row[0].starts_with("pass"))
      text += fmt::format("{} {}: {} before, {} after\n", rows, row[0], row[1], row[2]);
  }
  for (const std::string name : {"loss", "preference_accuracy"}) {
    const std::string key = "eval_" + name;
    if (!first.contains(key)) continue;
    text += fmt::format("{} {}: {:.3f} before, {:.3f} after\n", rows, name,
                        member_or<double>(first, key, NAN), member_or<double>(last, key, NAN));
  }
  if (const std::string accuracy = describe_accuracy(last, "rewards/accuracies");
      !accuracy.empty() && last.contains("eval_baseline/longer"))
    text += fmt::format(
        "{} reward accuracy: {}; by length alone, {}\n", rows, accuracy,
        percent(std::max(last["eval_baseline/longer"], last["eval_baseline/shorter"]).get<double>()));
  if (const std::string accuracy = describe_accuracy(last, "label_accuracy"); !accuracy.empty())
    text += fmt::format("{} label accuracy: {}; by the commoner label alone, {}\n", rows, accuracy,
                        percent(last["eval_baseline/commoner_label"].get<double>()));
  return text;
}

std::string describe_checked_answers(const CheckedAnswers& answers) {
  if (!answers.before) return "";
  std::string text =
      fmt::format("answers to {}, before and after:\n", counted(answers.prompts, "held-out prompt"));
  for (const auto& row : tabulate(std::array{describe_answers(to_stored(answers.before)),
                                             describe_answers(to_stored(answers.after))}))
    text += fmt::format("  {:<28}{:>8}{:>8}\n", row[0], row[1], row[2]);
  return text;
}

std::string describe_sample(const Sample& sample) {
  std::string text = fmt::format("> {}\n", sample.prompt);
  for (const auto& [label, answer] : {std::pair{"before:", sample.before}, {"after:", sample.after}}) {
    if (answer) text += fmt::format("  {:<8}{}\n", label, replace_all(trim(*answer), "\n", "\n          "));
  }
  return text;
}

/// Adds today's date and the SHA-256 of the folder's weights to a private run's summary.
void add_date_and_digests(Summary& summary, const fs::path& folder) {
  if (summary.privacy.is_null()) return;
  summary.date = fmt::format("{:%F}", std::chrono::system_clock::now());
  summary.weights_sha256.emplace();
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (path.extension() == ".safetensors") (*summary.weights_sha256)[path.filename()] = sha256_of_file(path);
  }
}

Json disclosed(const RunFolder& folder, const Summary& summary) {
  return Disclosure(folder.config().privacy).summary(to_stored(summary));
}

std::string serving_of(const Inputs& inputs, const fs::path& saved) {
  if (inputs.adapter) return serving_of_adapter(*inputs.adapter, inputs.model, inputs.tokenizer);
  const ModelSpec spec = ModelFolder(saved, "main", 0).spec;
  return serving_of_model(spec, StoredType::named(spec.dtype).value_or(kFloat32));
}

}  // namespace

Summary make_summary(const Inputs& inputs, const RunSettings& settings, const Trainer& trainer,
                     const LoadedModel& policy, const RunState& state, const fs::path& result) {
  Summary summary;
  summary.format_version = run_files::kFormat;
  summary.steps = state.step;
  summary.skipped_steps = state.skipped_steps;
  summary.train_seconds = state.reference_seconds + state.step_seconds;
  summary.reference_seconds = state.reference_seconds;
  summary.wait_seconds = state.wait_seconds;
  summary.memory_retries = trainer.memory_retries();

  summary.choices = settings.choices();
  summary.memory_limit = settings.memory.memory_bytes;
  summary.learning_rate = trainer.source().schedule().peak;
  summary.warmup_steps = trainer.source().schedule().warmup_steps;
  summary.max_grad_norm = trainer.optimizer().clip_norm();
  if (const double beta = trainer.objective().beta(); beta > 0) summary.beta = beta;
  summary.prompt_loss = trainer.objective().scores_prompt();
  if (inputs.adapter) summary.lora_alpha = inputs.adapter->alpha;
  summary.trained_parameters = policy.trained().layout().parameter_count();

  summary.data = inputs.data.summary();
  summary.initial_metrics = state.first_evaluation;
  summary.final_metrics = state.latest_line;
  summary.final_metrics.update(state.latest_evaluation);
  if (!state.samples.empty()) summary.samples = state.samples;
  if (state.answers.after) summary.answers = state.answers;
  if (!state.rounds.empty()) summary.rounds = state.rounds;
  summary.episodes = state.episodes;
  if (state.has_stopped_early) summary.stopped_early = true;
  (inputs.adapter ? summary.adapter : summary.model) = result.string();
  summary.versions = {PREFOPT_VERSION, TORCH_VERSION};
  if (const std::string commit = inputs.model.source.commit(); !commit.empty())
    summary.versions.model_commit = commit;
  return summary;
}

Summary finish_run(const RunFolder& folder, Group& group, const Inputs& inputs, const Summary& whole) {
  gather_warnings(group);
  if (!group.leads()) return read_record<Summary>(disclosed(folder, whole));
  folder.require_own();
  folder.sync_metrics();
  RunRecord record(folder.path(), folder.config(), disclosed(folder, whole));
  Summary& summary = record.summary;
  summary.logged_warnings = WarningLog::messages();
  summary.config_sha256 = sha256_of_file(folder.path() / run_files::kConfig);
  try_to_write(folder.result_path() / kModelCard, [&] {
    add_date_and_digests(summary, folder.result_path());
    return card_with_serving(model_card(record), serving_of(inputs, folder.result_path()));
  });
  if (summary.best)
    try_to_write(folder.path() / run_files::kBest / kModelCard, [&] {
      RunRecord best = record.as_of_best();
      add_date_and_digests(best.summary, folder.path() / run_files::kBest);
      return card_with_serving(model_card(best), serving_of(inputs, folder.path() / run_files::kBest));
    });
  // The checked answers and the episodes quote rows.
  const Readers readers = summary.answers || summary.episodes ? Readers::owner : Readers::anyone;
  const fs::path report = folder.path() / run_files::kReport;
  if (try_to_write(report, [&] { return report_page({&record, 1}); }, readers))
    summary.report = report.string();
  summary.logged_warnings = WarningLog::messages();
  summary.warnings = find_warnings(record);
  write_file_atomically(folder.path() / run_files::kSummary, dump_json(to_stored(summary), 2) + "\n",
                        readers);
  folder.forget_replaced_run();
  return summary;
}

void report_so_far(const RunFolder& folder, const Summary& known) {
  if (!folder.is_own()) return;
  try_to_write(
      folder.path() / run_files::kReport,
      [&] {
        return report_page(std::array{RunRecord(folder.path(), folder.config(), disclosed(folder, known))});
      },
      known.episodes ? Readers::owner : Readers::anyone);
}

std::string describe_summary(const Summary& summary) {
  std::string text;
  for (const Sample& sample : summary.samples.value_or(std::vector<Sample>()))
    text += describe_sample(sample);
  for (const std::string& warning : summary.warnings.value_or(std::vector<std::string>()))
    text += fmt::format("note: {}\n", warning);
  text += "trained " + counted(summary.steps.value_or(0), "step");
  if (summary.stopped_early) text += " (stopped early)";
  if (summary.train_seconds)
    text += fmt::format(" in {}, with a peak of {}", format_duration(*summary.train_seconds),
                        format_bytes(summary.peak_memory_bytes.value_or(0)));
  text += summary.adapter ? fmt::format("\nadapter: {}\n", *summary.adapter)
                          : fmt::format("\nmodel: {}\n", summary.model.value_or(""));
  if (const auto& best = summary.best)
    text += fmt::format("best: {}, from step {}, with an {} of {:.4g}\n", best->path.value_or(""), best->step,
                        best->metric, best->value);
  if (summary.report) text += fmt::format("report: {}\n", *summary.report);
  if (const int64_t skipped = summary.skipped_steps.value_or(0); skipped > 0)
    text += fmt::format("skipped steps: {}\n", skipped);
  if (!summary.privacy.is_null()) text += fmt::format("privacy: {}\n", describe_epsilon(summary.privacy));
  if (summary.rounds)
    text += fmt::format("the judge's score by round: {:.4g}\n",
                        fmt::join(*summary.rounds | std::views::transform(&RoundResult::score), ", "));
  text += describe_held_out("held-out", summary.initial_metrics, summary.final_metrics);
  const auto first = split_by_source(summary.initial_metrics);
  for (const auto& [name, last] : split_by_source(summary.final_metrics))
    text += describe_held_out(fmt::format("  {}:", name), metrics_of_source(first, name), last);
  if (summary.answers) text += describe_checked_answers(*summary.answers);
  if (!summary.profile.is_null()) text += describe_profile(summary.profile);
  return text;
}

}  // namespace prefopt
