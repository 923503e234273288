#include "run/summary.h"

#include <fmt/ranges.h>
#include <torch/version.h>

#include "base/hash.h"
#include "base/progress.h"
#include "base/unicode.h"
#include "device/profile.h"
#include "dist/agreement.h"
#include "report/answer_metrics.h"
#include "report/disclosure.h"
#include "report/evaluation.h"
#include "report/facts.h"
#include "report/model_card.h"
#include "report/page.h"
#include "report/privacy_statement.h"
#include "report/run_files.h"
#include "report/warnings.h"

namespace prefopt {
namespace {

/// Writes a file that only describes a run. A failure is a warning, since it must not fail the run.
bool try_to_write(const fs::path& path, const std::function<std::string()>& content) {
  try {
    write_file_atomically(path, content());
    return true;
  } catch (const std::exception& error) {
    warn(fmt::format("{} was not written ({})", path.string(), error.what()));
    return false;
  }
}

/// The main held-out figures, on lines that start with `rows`.
std::string describe_held_out(std::string_view rows, const Json& first, const Json& last) {
  std::string text;
  for (const std::string name : {"loss", "preference_accuracy"}) {
    const std::string key = "eval_" + name;
    if (!first.contains(key)) continue;
    text += fmt::format("{} {}: {:.3f} before, {:.3f} after\n", rows, name,
                        member_or<double>(first, key, NAN), member_or<double>(last, key, NAN));
  }
  for (const auto& [label, value] : describe_evaluation(last)) {
    if (label == "label accuracy")
      text += fmt::format("{} label accuracy: {}; by the commoner label alone, {}\n", rows, value,
                          percent(last["eval_baseline/commoner_label"].get<double>()));
    if (label != "reward accuracy" || !last.contains("eval_baseline/longer")) continue;
    text += fmt::format(
        "{} reward accuracy: {}; by length alone, {}\n", rows, value,
        percent(std::max(last["eval_baseline/longer"], last["eval_baseline/shorter"]).get<double>()));
  }
  return text;
}

std::string describe_checked_answers(const Json& answers) {
  if (!answers.contains("before")) return "";
  std::string text =
      fmt::format("answers to {}, before and after:\n", counted(answers["prompts"], "held-out prompt"));
  for (const auto& row :
       tabulate(std::array{describe_answers(answers["before"]), describe_answers(answers["after"])}))
    text += fmt::format("  {:<28}{:>8}{:>8}\n", row[0], row[1], row[2]);
  return text;
}

}  // namespace

Json make_summary(const Inputs& inputs, const RunSettings& settings, const Trainer& trainer,
                  const LoadedModel& policy, const RunState& state, const fs::path& result,
                  const StoredType& saved_type, const Json& measured) {
  Json summary{{"format_version", run_files::kFormat}, {"steps", state.step}};
  summary.update(Json{{"skipped_steps", state.skipped_steps},
                      {"train_seconds", state.reference_seconds + state.step_seconds},
                      {"reference_seconds", state.reference_seconds},
                      {"wait_seconds", state.wait_seconds}});
  summary.update(measured);
  // Each setting that `auto` or `null` left open, as it was decided.
  summary.update(settings.choices());
  summary.update(Json{{"memory_limit", settings.memory.memory_bytes},
                      {"learning_rate", trainer.schedule().peak},
                      {"warmup_steps", trainer.schedule().warmup_steps},
                      {"max_grad_norm", trainer.optimizer().clip_norm()},
                      {"dtype", saved_type.in_option}});
  summary.update(trainer.objective().derived());
  summary["lora_alpha"] = inputs.adapter ? Json(inputs.adapter->alpha) : Json();
  summary["trained_parameters"] = policy.trained().layout().parameter_count();
  summary["data"] = inputs.data.summary();
  summary["initial_metrics"] = state.first_evaluation;
  summary["final_metrics"] = state.latest_line;
  summary["final_metrics"].update(state.latest_evaluation);
  if (!state.samples.empty()) summary["samples"] = state.samples;
  if (state.answers.contains("after")) summary["answers"] = state.answers;
  if (!state.rounds.empty()) summary["rounds"] = state.rounds;
  if (state.has_stopped_early) summary["stopped_early"] = true;
  summary[inputs.adapter ? "adapter" : "model"] = result.string();
  const std::string commit = inputs.model.source.commit();
  summary["versions"] = {{"prefopt", PREFOPT_VERSION},
                         {"libtorch", TORCH_VERSION},
                         {"model_commit", commit.empty() ? Json() : Json(commit)}};
  return summary;
}

Json finish_run(const RunFolder& folder, Group& group, Json summary) {
  gather_warnings(group);
  summary = Disclosure(folder.config().privacy.hides_data()).summary(summary);
  if (!group.leads()) return summary;
  folder.require_own();
  folder.sync_metrics();
  summary["logged_warnings"] = WarningLog::messages();
  summary["config_sha256"] = sha256_of_file(folder.path() / run_files::kConfig);
  RunRecord record(folder.path(), folder.config(), summary);
  try_to_write(folder.result_path() / kModelCard, [&] { return model_card(record); });
  if (summary.contains("best"))
    try_to_write(folder.path() / run_files::kBest / kModelCard,
                 [&] { return model_card(record.as_of_best()); });
  const fs::path report = folder.path() / run_files::kReport;
  if (try_to_write(report, [&] { return report_page({&record, 1}); })) summary["report"] = report.string();
  record.summary["logged_warnings"] = summary["logged_warnings"] = WarningLog::messages();
  summary["warnings"] = find_warnings(record);
  write_file_atomically(folder.path() / run_files::kSummary, dump_json(summary, 2) + "\n");
  folder.forget_replaced_run();
  return summary;
}

void report_so_far(const RunFolder& folder, const Json& known) {
  if (!folder.is_own()) return;
  const Json summary = Disclosure(folder.config().privacy.hides_data()).summary(known);
  try_to_write(folder.path() / run_files::kReport,
               [&] { return report_page(std::array{RunRecord(folder.path(), folder.config(), summary)}); });
}

std::string describe_summary(const Json& summary) {
  const char* result = summary.contains("adapter") ? "adapter" : "model";
  std::string text;
  for (const Json& sample : member(summary, "samples")) {
    text += fmt::format("> {}\n", sample["prompt"].get<std::string>());
    for (const char* moment : {"before", "after"}) {
      if (sample.contains(moment))
        text += fmt::format("  {:<8}{}\n", fmt::format("{}:", moment),
                            replace_all(trim(sample[moment].get<std::string>()), "\n", "\n          "));
    }
  }
  for (const Json& warning : member(summary, "warnings"))
    text += fmt::format("note: {}\n", warning.get<std::string>());
  text += "trained " + counted(summary["steps"], "step");
  if (summary.contains("stopped_early")) text += " (stopped early)";
  if (summary.contains("train_seconds")) {
    text += fmt::format(" in {}, with a peak of {}", format_duration(summary["train_seconds"].get<double>()),
                        format_bytes(summary["peak_memory_bytes"].get<int64_t>()));
  }
  text += fmt::format("\n{}: {}\n", result, summary[result].get<std::string>());
  if (const Json& best = member(summary, "best"); !best.is_null()) {
    text += fmt::format("best: {}, from step {}, with an {} of {:.4g}\n", best["path"].get<std::string>(),
                        best["step"].get<int64_t>(), best["metric"].get<std::string>(),
                        best["value"].get<double>());
  }
  if (summary.contains("report")) text += fmt::format("report: {}\n", summary["report"].get<std::string>());
  if (const auto skipped = member_or<int64_t>(summary, "skipped_steps", 0); skipped > 0)
    text += fmt::format("skipped steps: {}\n", skipped);
  if (const Json& ledger = member(summary, "privacy"); !ledger.is_null())
    text += fmt::format("privacy: {}\n", describe_epsilon(ledger));
  std::vector<double> scores;
  for (const Json& round : member(summary, "rounds"))
    scores.push_back(member_or<double>(round, "online/score", NAN));
  if (!scores.empty()) text += fmt::format("the judge's score by round: {:.4g}\n", fmt::join(scores, ", "));
  text += describe_held_out("held-out", summary["initial_metrics"], summary["final_metrics"]);
  for (const auto& [name, last] : split_by_source(summary["final_metrics"]))
    text += describe_held_out(fmt::format("  {}:", name), of_source(summary["initial_metrics"], name), last);
  text += describe_checked_answers(member(summary, "answers"));
  if (summary.contains("profile")) text += describe_profile(summary["profile"]);
  return text;
}

}  // namespace prefopt
