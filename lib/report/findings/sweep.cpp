#include "report/findings/sweep.h"

#include <fmt/ranges.h>

#include "config/objectives.h"
#include "config/options/options.h"
#include "report/findings/warnings.h"
#include "report/metrics/evaluation.h"

namespace prefopt {
namespace {

bool agree_on(std::span<const RunRecord* const> runs, std::initializer_list<const char*> keys) {
  return std::ranges::all_of(keys, [&](const char* key) {
    const Option& option = find_option(key);
    return std::ranges::all_of(runs, [&](const RunRecord* run) {
      return option.write(run->config) == option.write(runs[0]->config);
    });
  });
}

bool have_same_rows(std::span<const RunRecord* const> runs) {
  const DataConfig& data = runs[0]->config.data;
  const bool is_drawn = data.eval.empty() || std::ranges::any_of(data.eval, [](const Source& source) {
                          return source.rows || source.fraction;
                        });
  return agree_on(runs, {"data.eval", "data.eval_fraction", "data.max_rows", "data.where", "data.deduplicate",
                         "data.split_by"}) &&
         (!data.eval.empty() || agree_on(runs, {"data.train"})) &&
         (!is_drawn || agree_on(runs, {"training.seed"}));
}

/// Picks a metric that compares across the runs, and its label. Accuracies and SFT's loss do not depend on β.
std::optional<std::pair<std::string, std::string>> common_metric(std::span<const RunRecord* const> runs) {
  const auto all_have = [&](const char* metric) {
    return std::ranges::all_of(
        runs, [&](const RunRecord* run) { return member(run->last_evaluation, metric).is_number(); });
  };
  if (all_have("eval_reward")) return {{"eval_reward", "reward"}};
  // Rewards compare only between runs with the same objective and the same reference.
  const bool have_one_reward =
      agree_on(runs, {"objective.algo", "model.path", "model.adapter", "model.reference"});
  if (have_one_reward && all_have("eval_rewards/accuracies"))
    return {{"eval_rewards/accuracies", "reward accuracy"}};
  if (all_have("eval_preference_accuracy")) return {{"eval_preference_accuracy", "preference accuracy"}};
  if (all_have("eval_rewards/accuracies")) return {{"eval_rewards/accuracies", "reward accuracy"}};
  if (all_have("eval_label_accuracy")) return {{"eval_label_accuracy", "label accuracy"}};
  const bool are_sft = is_sft(runs[0]->config.objective) &&
                       agree_on(runs, {"objective.algo", "objective.prompt_loss", "model.path"});
  if (are_sft && all_have("eval_loss")) return {{"eval_loss", "loss"}};
  return std::nullopt;
}

}  // namespace

std::string describe_best_run(std::span<const RunRecord> runs) {
  constexpr const char* kLossNote =
      "Losses and reward margins scale with β and the objective, so they do not compare across runs that "
      "differ in those.";
  const auto no_best = [&](std::string_view reason) {
    return fmt::format("No run is named the best, since {}. {}", reason, kLossNote);
  };
  std::vector<const RunRecord*> evaluated;
  for (const RunRecord& run : runs) {
    if (member(run.last_evaluation, "eval_loss").is_number() ||
        member(run.last_evaluation, "eval_reward").is_number())
      evaluated.push_back(&run);
  }
  if (evaluated.size() < 2) return no_best("fewer than two have held-out results");
  if (!have_same_rows(evaluated)) return no_best("they held out different rows");
  if (evaluated[0]->last_evaluation.contains("eval_reward") &&
      !agree_on(evaluated, {"online.judge", "online.temperature", "online.max_tokens"}))
    return "No run is named the best, since their judges, temperatures or limits on tokens differ.";
  const auto measure = common_metric(evaluated);
  if (!measure) return no_best("they have no measure in common");
  std::erase_if(evaluated, [](const RunRecord* run) { return has_collapsed(*run); });
  if (evaluated.empty()) return no_best("all have collapsed");
  // Sort by name, so that the order of the arguments does not break ties.
  std::ranges::sort(evaluated, {}, &RunRecord::name);
  const std::string& metric = measure->first;
  const auto value = [&](const RunRecord* run, const char* ending = "") {
    return member_or<double>(run->last_evaluation, metric + ending, NAN);
  };
  if (metric == "eval_loss") {
    const RunRecord* best = std::ranges::min(evaluated, {}, value);
    return fmt::format("The best run is {}, with a held-out loss of {:.4f}.", best->name, value(best));
  }
  const RunRecord* best = std::ranges::max(evaluated, {}, value);
  std::vector<std::string> close;
  for (const RunRecord* run : evaluated) {
    if (run != best && value(run) >= value(best, "_low")) close.push_back(run->name);
  }
  const bool is_reward = metric == "eval_reward";
  const std::string figure = is_reward ? describe_evaluation(best->last_evaluation).at(0).second
                                       : fmt::format("{} ({:.1f} to {:.1f})", percent(value(best)),
                                                     100 * value(best, "_low"), 100 * value(best, "_high"));
  return fmt::format("The best run is {}, with a held-out {} of {} at its last evaluation.{}{}", best->name,
                     measure->second, figure,
                     close.empty() ? ""
                                   : fmt::format(" Within that interval, and so not clearly worse: {}.",
                                                 fmt::join(close, ", ")),
                     is_reward ? "" : fmt::format(" {}", kLossNote));
}

}  // namespace prefopt
