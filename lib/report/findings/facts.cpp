#include "report/findings/facts.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/quantities.h"
#include "base/text/unicode.h"
#include "config/held_out_metric.h"
#include "config/objectives.h"
#include "config/options/options.h"
#include "report/findings/privacy_statement.h"

namespace prefopt {
namespace {

std::string describe_privacy(const RunRecord& run) {
  const Json& ledger = run.summary.privacy;
  return ledger.is_null() && !run.config.privacy.insecure_seed ? "see privacy.json for what has been spent"
                                                               : describe_epsilon(ledger);
}

}  // namespace

FactList describe_run(const RunRecord& run) {
  const Config& config = run.config;
  FactList facts{{"base model", config.model.path},
                 {"objective", fmt::format("{}{}", find_algorithm(config.objective.algo).algo,
                                           config.trains_adapter() ? ", with LoRA" : "")},
                 {"steps", fmt::format("{}{}", run.last_step,
                                       !run.is_finished()          ? " so far; not finished"
                                       : run.summary.stopped_early ? ", stopped early"
                                                                   : "")}};
  if (config.model.teacher) {
    facts.emplace_back("teacher",
                       fmt::format("{}{}, on {}", *config.model.teacher,
                                   config.model.teacher_system ? " with a system prompt" : "",
                                   config.is_online() ? "the student's samples" : "the rows' answers"));
  }
  if (run.held_out_series().size() > 1 && !run.best_evaluation.empty()) {
    facts.emplace_back("best step", fmt::format("{}, by {}{}", dump_json(run.best_evaluation["step"]),
                                                HeldOutMetric(config).name,
                                                config.keeps_best() ? "; kept in best/"
                                                : run.best_evaluation["step"] == run.last_step
                                                    ? ""
                                                    : "; not kept, since output.keep_best is not set"));
  }
  if (has_rounds(config))
    facts.emplace_back("rounds",
                       fmt::format("{} of {}", run.series("online/round").size(), config.online.rounds));
  const Summary& summary = run.summary;
  const RunChoices& choices = summary.choices;
  const auto add = [&](const char* label, const auto& value, const auto& words) {
    if (value && *value >= 0 && static_cast<double>(*value) < 1e18) facts.emplace_back(label, words(*value));
  };
  const auto plainly = [](auto value) { return fmt::format("{:.12g}", static_cast<double>(value)); };
  if (choices.effective_batch_size > 0)
    facts.emplace_back("rows in a step", plainly(choices.effective_batch_size));
  add("peak learning rate", summary.learning_rate, plainly);
  add("β", summary.beta, plainly);
  add("trained parameters", summary.trained_parameters, plainly);
  add("training time", summary.train_seconds, format_duration);
  add("peak memory", summary.peak_memory_bytes, format_bytes);
  if (choices.ranks > 0)
    facts.emplace_back("ran on",
                       fmt::format("{} × {}, in {}", choices.ranks, choices.device, choices.precision));
  if (summary.dtype) facts.emplace_back("saved in", format_as(*summary.dtype));
  if (config.privacy.is_enabled()) facts.emplace_back("privacy", describe_privacy(run));
  return facts;
}

FactList describe_data(const RunRecord& run) {
  FactList facts;
  const Json& data = run.summary.data;
  if (run.config.privacy.hides_data()) facts.emplace_back("training rows", "private, and not counted here");
  for (const auto& [key, side] : {std::pair{"train", "training"}, {"eval", "held-out"}}) {
    const Json& counts = member(data, key);
    if (counts.is_null()) continue;
    const auto add = [&, rows = side](const std::string& what, const Json& count) {
      if (count > 0) facts.emplace_back(fmt::format("{} rows {}", rows, what), dump_json(count));
    };
    add("read", member(counts, "rows"));
    add("kept", member(counts, "kept"));
    for (const auto& [reason, count] : member(counts, "dropped").items())
      add("dropped: " + replace_all(reason, "_", " "), count);
    add("that are copies", member(counts, "copies"));
    add("that contradict another", member(counts, "contradictions"));
    add("with the prompt cut", member(counts, "prompts_cut"));
    add("with an answer cut", member(counts, "answers_cut"));
    add("with a special token in a message", member(counts, "special_tokens"));
    add("whose earlier turns lose their reasoning", member(counts, "earlier_reasoning"));
    std::vector<std::string> ignored;
    for (const Json& column : member(counts, "ignored_columns"))
      ignored.push_back(column.is_string() ? column.get<std::string>() : "");
    if (!ignored.empty())
      facts.emplace_back(fmt::format("{} columns ignored", side), fmt::to_string(fmt::join(ignored, ", ")));
  }
  if (run.config.data.eval_fraction > 0 && !data.is_null())
    facts.emplace_back("of those, held out", dump_json(member(data, "eval_examples")));
  return facts;
}

FactList describe_settings(const RunRecord& run) {
  FactList settings;
  for (const Option& option : options()) {
    std::string value = option.write(run.config);
    if (option.effect == Option::Effect::result && value != option.default_value)
      settings.emplace_back(option.key, std::move(value));
  }
  return settings;
}

Table tabulate(std::span<const FactList> columns) {
  Table table;
  for (size_t column = 1; const FactList& facts : columns) {
    // A new label goes after the label that precedes it in its own list.
    auto next = table.begin();
    for (const auto& [label, value] : facts) {
      auto row = std::ranges::find(table, label, [](const auto& cells) { return cells[0]; });
      if (row == table.end()) row = table.emplace(next, columns.size() + 1);
      row->front() = label;
      row->at(column) = value;
      next = row + 1;
    }
    ++column;
  }
  return table;
}

}  // namespace prefopt
