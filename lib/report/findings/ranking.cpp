#include "report/findings/ranking.h"

#include <fmt/ranges.h>

#include <set>

#include "base/quantities.h"
#include "base/text/unicode.h"
#include "config/objectives.h"
#include "config/options/data_types.h"
#include "config/options/options.h"
#include "data/rows/messages.h"
#include "report/findings/verdict.h"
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
  const auto has_same_source = [&](const RunRecord* run) {
    // A source's weight does not change the split.
    std::vector<Source> own = run->config.data.train;
    for (size_t index = 0; index < std::min(own.size(), data.train.size()); ++index)
      own[index].weight = data.train[index].weight;
    return sources().write(own) == sources().write(data.train);
  };
  // Only thumbs count a pair as two rows.
  const auto has_same_count = [&](const RunRecord* run) {
    return run->last_evaluation.contains("eval_label_accuracy") !=
               runs[0]->last_evaluation.contains("eval_label_accuracy") ||
           member(run->last_evaluation, "eval_data/rows") ==
               member(runs[0]->last_evaluation, "eval_data/rows");
  };
  return agree_on(runs, {"data.eval", "data.eval_fraction", "data.max_rows", "data.where", "data.deduplicate",
                         "data.split_by", "data.columns", "data.winner", "data.thumbs"}) &&
         std::ranges::all_of(runs, has_same_count) &&
         (!data.eval.empty() || std::ranges::all_of(runs, has_same_source)) &&
         (!is_drawn || agree_on(runs, {"training.seed"}));
}

bool agree_on_section(std::span<const RunRecord* const> runs, std::string_view section) {
  return std::ranges::all_of(options(), [&](const Option& option) {
    return section_of(option.key) != section || agree_on(runs, {option.key.c_str()});
  });
}

/// Picks a metric that compares across the runs. Accuracies and SFT's loss do not depend on β.
std::string common_metric(std::span<const RunRecord* const> runs) {
  const Config& first = runs[0]->config;
  // Rewards compare only between runs with the same objective and the same reference.
  const bool have_one_reward =
      agree_on(runs, {"objective.algo", "model.path", "model.adapter", "model.reference"});
  const bool have_one_loss =
      agree_on_section(runs, "objective") &&
      agree_on(runs, {"model.path", "model.tokenizer", "model.chat_template", "data.as_chat", "data.train_on",
                      "data.max_length", "data.max_prompt_length", "data.special_tokens",
                      "data.template_arguments"}) &&
      (have_one_reward || is_sft(first.objective)) &&
      (!has_teacher(first.objective) ||
       agree_on(runs, {"model.teacher", "model.teacher_system", "model.teacher_quantization",
                       "online.temperature", "online.max_tokens"}));
  const bool have_one_choice =
      first.output.keep_best && agree_on(runs, {"output.keep_best"}) && have_one_loss;
  for (const auto& [compares, metric] : std::initializer_list<std::pair<bool, std::string>>{
           {have_one_choice, first.output.keep_best.value_or("")},
           {true, "eval_reward"},
           {have_one_reward, "eval_rewards/accuracies"},
           {true, "eval_preference_accuracy"},
           {true, "eval_rewards/accuracies"},
           {true, "eval_label_accuracy"},
           {have_one_loss && is_sft(first.objective), "eval_loss"}}) {
    const auto has_it = [&](const RunRecord* run) { return run->final_evaluation().contains(metric); };
    if (compares && std::ranges::all_of(runs, has_it)) return metric;
  }
  return "";
}

bool is_share(std::string_view metric) {
  return metric.find("accurac") != std::string_view::npos || metric.ends_with("pass_rate");
}

/// A run's status, apart from how it compares with the other runs.
Ranking::Status own_status(const RunRecord& run) {
  using enum Ranking::Status;
  if (!run.trial.failure.empty() && !run.is_finished()) return failed;
  const bool has_diverged =
      run.last_evaluation.contains("eval_loss") && !run.last_evaluation["eval_loss"].is_number();
  if (has_diverged || has_collapsed(run.summary.best ? run.as_of_best() : run)) return collapsed;
  return run.is_finished() ? finished : unfinished;
}

/// A config's value for people, without YAML's quotes.
std::string shown_value(const RunRecord& run, const std::string& key) {
  std::string value = find_option(key).write(run.config);
  return value.starts_with('"') ? value.substr(1, value.size() - 2) : value;
}

}  // namespace

Ranking::Ranking(std::span<const RunRecord> runs) {
  std::vector<const RunRecord*> all, evaluated;
  for (const RunRecord& run : runs) {
    all.push_back(&run);
    if (run.last_evaluation.contains("eval_loss") || run.last_evaluation.contains("eval_reward"))
      evaluated.push_back(&run);
  }
  for (const Option& option : options()) {
    const bool matters = option.effect == Option::Effect::result || option.key.ends_with("batch_size");
    if (matters && !agree_on(all, {option.key.c_str()})) varied_keys_.push_back(option.key);
  }
  choose_metric(evaluated);
  for (const RunRecord& run : runs)
    entries_.push_back({&run, own_status(run), member_or<double>(run.final_evaluation(), metric_, NAN)});
  for (Entry& entry : entries_) {
    if (entry.status == Status::unfinished && has_lost(*entry.run)) entry.status = Status::lost;
  }
  // Equal values go by the preference accuracy, by the margin without its β, and then by name.
  std::ranges::sort(entries_, {}, [&](const Entry& entry) {
    const auto figure_of = [&](const char* name) {
      return member_or<double>(entry.run->final_evaluation(), name, 0);
    };
    const double worse = std::isnan(entry.value)     ? INFINITY
                         : metric_.ends_with("loss") ? entry.value
                                                     : -entry.value;
    const double beta = beta_of(entry.run->config.objective);
    return std::tuple(entry.status, worse, -figure_of("eval_preference_accuracy"),
                      -figure_of("eval_rewards/margins") / (beta > 0 ? beta : 1), entry.run->name);
  });
}

void Ranking::choose_metric(std::span<const RunRecord* const> evaluated) {
  if (evaluated.size() < 2) {
    obstacle_ = "fewer than two have held-out results";
  } else if (!have_same_rows(evaluated)) {
    obstacle_ = "they held out different rows";
  } else if (evaluated[0]->last_evaluation.contains("eval_reward") &&
             !agree_on(evaluated, {"online.judge", "online.temperature", "online.max_tokens"})) {
    obstacle_ = "their judges, temperatures or limits on tokens differ";
  } else {
    metric_ = common_metric(evaluated);
    if (metric_.empty()) obstacle_ = "they have no measure in common";
  }
}

std::string Ranking::label() const {
  if (metric_ == "eval_rewards/accuracies") return "reward accuracy";
  return replace_all(metric_.substr(metric_.find('_') + 1), "_", " ");
}

bool Ranking::is_beaten(const Json& own, const RunRecord& run, const Json& evaluation) const {
  const auto is_below = [&](const std::string& name) {
    return member_or<double>(own, name, NAN) < member_or<double>(evaluation, name + "_low", NAN);
  };
  const auto value = member_or<double>(own, metric_, NAN), best = member_or<double>(evaluation, metric_, NAN);
  // The reward accuracy counts only the sign of a change, so it is high even for a run that has hardly moved.
  if (evaluation.contains(metric_ + "_low"))
    return is_below(metric_) || (value <= best && is_below("eval_preference_accuracy"));
  // A metric without an interval must lag by half of the other run's gain, and by more than noise.
  const double gain = std::abs(best - member_or<double>(run.first_evaluation, metric_, NAN));
  return (metric_.ends_with("loss") ? value - best : best - value) >
         std::max(gain / 2, 0.02 * std::abs(best));
}

bool Ranking::has_lost(const RunRecord& run) const {
  const size_t rungs = run.trial.rungs.size();
  if (rungs == 0 || metric_.empty()) return false;
  const Json& own = run.trial.rungs.back();
  return std::ranges::any_of(entries_, [&](const Entry& other) {
    const RunRecord& its = *other.run;
    return other.status < Status::collapsed && its.trial.rungs.size() >= rungs &&
           is_beaten(own, its, its.trial.rungs[rungs - 1]) && is_beaten(own, its, its.final_evaluation());
  });
}

std::string Ranking::figure(const Entry& entry) const {
  if (std::isnan(entry.value)) return "-";
  const auto value = [&](const std::string& name) {
    return member_or<double>(entry.run->final_evaluation(), name, NAN);
  };
  if (std::isnan(value(metric_ + "_low"))) return fmt::format("{:.4f}", entry.value);
  return is_share(metric_) ? percent_with_interval(value, metric_)
                           : fmt::format("{:.3g} ({:.3g} to {:.3g})", entry.value, value(metric_ + "_low"),
                                         value(metric_ + "_high"));
}

Table Ranking::table() const {
  Table rows{{"run"}};
  for (const std::string& key : varied_keys_) rows[0].emplace_back(name_of(key));
  if (!metric_.empty()) rows[0].push_back("held-out " + label());
  const bool has_second = metric_ == "eval_rewards/accuracies" &&
                          entries_[0].run->final_evaluation().contains("eval_preference_accuracy");
  if (has_second) rows[0].emplace_back("preference accuracy");
  rows[0].insert(rows[0].end(), {"steps", "state"});
  for (const Entry& entry : entries_) {
    std::vector<std::string>& row = rows.emplace_back(1, entry.run->name);
    for (const std::string& key : varied_keys_) row.push_back(shown_value(*entry.run, key));
    if (!metric_.empty()) row.push_back(figure(entry));
    if (has_second) row.push_back(describe_accuracy(entry.run->final_evaluation(), "preference_accuracy"));
    row.insert(row.end(), {std::to_string(entry.run->last_step),
                           words_of(entry.status).at(static_cast<size_t>(entry.status))});
  }
  return rows;
}

std::string Ranking::advise_on_edges() const {
  for (const std::string& key : varied_keys_) {
    std::set<double> tried;
    for (const Entry& entry : entries_) {
      if (const auto number = as_number(shown_value(*entry.run, key))) tried.insert(*number);
    }
    const auto best = as_number(shown_value(*entries_[0].run, key));
    if (tried.size() < 3 || key == "training.seed" || (best != *tried.begin() && best != *tried.rbegin()))
      continue;
    return fmt::format("its {} is the {} that was tried, so try beyond it", key,
                       best == *tried.begin() ? "lowest" : "highest");
  }
  return "read its answers before you use it";
}

std::string Ranking::describe_best() const {
  if (!obstacle_.empty()) return fmt::format("No run is named the best, since {}.", obstacle_);
  const Entry& best = entries_[0];
  if (best.status >= Status::collapsed)
    return "No run is named the best, since all have collapsed; try a lower training.learning_rate.";
  const auto rivals = std::ranges::count_if(entries_, [&](const Entry& entry) {
    return &entry != &best && entry.status <= Status::unfinished && !std::isnan(entry.value) &&
           !is_beaten(entry.run->final_evaluation(), *best.run, best.run->final_evaluation());
  });
  const Verdict verdict = judge_run(*best.run);
  return fmt::format(
      "The best run is {}, with a held-out {} of {}{}, and {}; {}.", best.run->name, label(), figure(best),
      rivals == 0 ? "" : fmt::format(" that does not clearly beat {}", counted(rivals, "other run")),
      verdict.outcome,
      verdict.is_better && rivals + 1 < std::ssize(entries_) ? advise_on_edges() : verdict.advice);
}

std::vector<SharedWarning> find_shared_warnings(const Ranking& ranking) {
  std::vector<SharedWarning> shared;
  std::map<std::string, size_t> places;
  for (const Ranking::Entry& entry : ranking.entries()) {
    std::vector<std::string> warnings = find_warnings(*entry.run);
    if (entry.status == Ranking::Status::failed) warnings.push_back(entry.run->trial.failure);
    for (const std::string& warning : warnings) {
      std::string words = warning.substr(0, warning.find(". "));
      std::erase_if(
          words, [](char c) { return std::string_view("0123456789.+-e").find(c) != std::string_view::npos; });
      const auto [place, is_new] = places.try_emplace(words, shared.size());
      if (is_new) shared.push_back({warning, {}});
      std::vector<std::string>& runs = shared[place->second].runs;
      if (runs.empty() || runs.back() != entry.run->name) runs.push_back(entry.run->name);
    }
  }
  return shared;
}

}  // namespace prefopt
