#include "report/findings/warnings.h"

#include <cmath>

#include "base/quantities.h"
#include "config/objectives.h"
#include "report/findings/reward.h"
#include "report/metrics/evaluation.h"

// A figure that a run lacks is NaN, for which every comparison below is false.
namespace prefopt {
namespace {

using Warnings = std::vector<std::string>;

/// The chosen answers' log-prob before and after training. Without held-out rows, training steps give it.
std::pair<double, double> chosen_logps(const RunRecord& run) {
  if (const Series& held_out = run.series("eval_logps/chosen"); held_out.size() > 1)
    return {held_out.front().value, held_out.back().value};
  const auto [before, after] = run.change_of("logps/chosen");
  const ObjectiveConfig& objective = run.config.objective;
  if (find_algorithm(objective.algo).has_reference)
    return {after - run.change_of("rewards/chosen").last / beta_of(objective), after};
  // Without a reference, the first steps give the starting value. Too few steps would be too noisy.
  return {run.series("logps/chosen").size() < 20 ? NAN : before, after};
}

/// The advice for a model that training has made worse at writing.
std::string_view gentler_training(const RunRecord& run) {
  return takes_sft_weight(run.config.objective) ? "lower training.learning_rate or set objective.sft_weight"
                                                : "lower training.learning_rate";
}

void check_chosen(const RunRecord& run, Warnings& warnings) {
  const auto [before, after] = chosen_logps(run);
  if (!(after < 1.5 * before)) return;
  warnings.push_back(
      fmt::format("The chosen answers' log-probs are collapsing, from {:.4g} to {:.4g}, so the model may be "
                  "losing its fluency. Read its answers, and {}.",
                  before, after, gentler_training(run)));
}

void check_loss(const RunRecord& run, Warnings& warnings) {
  if (run.last_evaluation.contains("eval_loss") && !run.last_evaluation["eval_loss"].is_number())
    warnings.emplace_back("The evaluation loss is not finite. Lower training.learning_rate.");
  if (!has_rising_loss(run)) return;
  const Series& losses = run.series("eval_loss");
  const Point best = std::ranges::min(losses, {}, &Point::value);
  warnings.push_back(fmt::format(
      "The evaluation loss is rising, from {:.4g} at step {:.0f} to {:.4g} at step {:.0f}: the model fits "
      "what does not carry over to new rows. {}",
      best.value, best.step, losses.back().value, losses.back().step,
      run.config.keeps_best() ? "Use the model in best/, or lower training.learning_rate."
                              : "That earlier model was not kept, which output.keep_best=eval_loss would "
                                "do. Or train for fewer steps, or lower training.learning_rate."));
}

/// Compares the answers to held-out prompts with those before training, and with the rows' own answers.
void check_answers(const RunRecord& run, Warnings& warnings) {
  constexpr double kClearChange = 0.25;
  constexpr int64_t kLeastPrompts = 8;
  const std::optional<CheckedAnswers>& answers = run.summary.answers;
  if (!answers || answers->prompts < kLeastPrompts) return;
  const AnswerFigures before = answers->before.value_or(AnswerFigures()),
                      after = answers->after.value_or(AnswerFigures());
  const auto warn_if = [&, &own = answers->held_out, prompts = answers->prompts](
                           double AnswerFigures::* figure, double worse, std::string_view what) {
    const bool is_worse = worse * (after.*figure - before.*figure) >= kClearChange &&
                          worse * (after.*figure - own.*figure) >= kClearChange;
    if (!is_worse) return;
    warnings.push_back(
        fmt::format("{}: {} before training and {} after, on {}. Read them in the report, and {}.", what,
                    percent(before.*figure), percent(after.*figure), counted(prompts, "held-out prompt"),
                    gentler_training(run)));
  };
  warn_if(&AnswerFigures::stop_share, -1, "Fewer answers stop by themselves");
  warn_if(&AnswerFigures::repetition, 1, "The answers repeat themselves more");
  warn_if(&AnswerFigures::same_opening, 1,
          "The answers are collapsing into one, as more of them begin alike");
}

/// Compares the samples of the latest online round with those of the first.
void check_rounds(const RunRecord& run, Warnings& warnings) {
  const auto warn_if = [&](const char* metric, double worse, std::string_view what) {
    const Series& values = run.series(metric);
    if (values.size() < 2 || worse * (values.back().value - values.front().value) < 0.25) return;
    warnings.push_back(
        fmt::format("{}: {} in the first round and {} in the last. The judge may reward that, so read the "
                    "best answers in rounds/.",
                    what, percent(values.front().value), percent(values.back().value)));
  };
  warn_if("online/stop_share", -1, "Fewer samples stop by themselves");
  warn_if("online/repetition", 1, "The samples repeat themselves more");
}

/// Checks the held-out accuracy. Call it after the checks that advise a lower learning rate, since it advises
/// a higher one only if they found nothing.
void check_accuracy(const RunRecord& run, Warnings& warnings) {
  const bool is_overtrained = !warnings.empty() || run.summary.skipped_steps > 0;
  const std::string_view advice = is_overtrained
                                      ? "Train on more rows, or evaluate on more."
                                      : "Train on more rows or at a higher rate, or evaluate on more.";
  const auto value = [&](const std::string& name) {
    const Json& stated = member(run.last_evaluation, "eval_" + name);
    return stated.is_number() ? stated.get<double>() : NAN;
  };
  const bool prefers_long = value("baseline/longer") > 0.5;
  const double baseline = std::max(value("baseline/longer"), value("baseline/shorter"));
  const double longer = value("rewards/accuracies_chosen_longer");
  const double shorter = value("rewards/accuracies_chosen_shorter");
  const bool has_both = value("data/chosen_longer") >= 10 && value("data/chosen_shorter") >= 10;
  if (has_both && std::min(longer, shorter) < 0.4 && std::abs(longer - shorter) > 0.3) {
    warnings.push_back(fmt::format(
        "The model may have learnt only length: it is right on {} of the held-out pairs whose chosen answer "
        "is the longer, and on {} of those where it is the shorter. Balance the lengths in the data{}.",
        percent(longer), percent(shorter),
        has_reward_head(run.config.objective)
            ? ""
            : ", or try another objective.algo; dpo_norm and simpo divide by the length"));
  } else if (baseline >= 0.9) {
    warnings.push_back(
        fmt::format("Always picking the {} answer is right on {} of the held-out pairs, so they cannot show "
                    "that the model has learnt more than length.",
                    prefers_long ? "longer" : "shorter", percent(baseline)));
  }
  if (value("label_accuracy_low") <= value("baseline/commoner_label")) {
    warnings.push_back(fmt::format(
        "The held-out label accuracy, {}, is not clearly above always picking the commoner label, at {}. {}",
        percent_with_interval(value, "label_accuracy"), percent(value("baseline/commoner_label")), advice));
  }
  if (value("rewards/accuracies_low") <= 0.5) {
    warnings.push_back(fmt::format("The held-out reward accuracy, {}, is not clearly above chance. {}",
                                   percent_with_interval(value, "rewards/accuracies"), advice));
  } else if (value("rewards/accuracies") <= baseline && baseline < 0.9) {
    warnings.push_back(fmt::format(
        "The held-out reward accuracy, {}, is no better than always picking the {} answer, at {}. Train on "
        "more rows, or balance their lengths.",
        percent(value("rewards/accuracies")), prefers_long ? "longer" : "shorter", percent(baseline)));
  }
}

void check_data(const RunRecord& run, Warnings& warnings) {
  constexpr double kMany = 0.1;
  for (const auto& [side, rows] : {std::pair{"train", "training"}, {"eval", "held-out"}}) {
    const auto count = [&, key = side](const char* name) {
      return run.data_count(fmt::format("/{}/{}", key, name));
    };
    if (const double cut = count("answers_cut") / count("kept"); cut > kMany) {
      warnings.push_back(
          fmt::format("Many answers are cut: {} of the {} rows lose an answer's end, and with it the token "
                      "that says where to stop. Raise data.max_length.",
                      percent(cut), rows));
    }
    if (const double copies = count("copies"), opposed = count("contradictions");
        (copies + opposed) / count("kept") > 0.01) {
      warnings.push_back(
          fmt::format("Of the {} rows, {:.0f} are copies and {:.0f} contradict another row. `prefopt "
                      "inspect` tells which, and data.deduplicate=true drops them.",
                      rows, copies, opposed));
    }
    double intended = count("kept") + count("dropped/not_sampled");
    for (const char* name :
         {"dropped/not_best", "dropped/thumbs_down", "dropped/no_feedback", "dropped/neutral",
          "dropped/filtered", "dropped/pooled", "dropped/copy", "dropped/contradiction"})
      intended += std::fmax(count(name), 0);
    if (const double dropped = 1 - intended / count("rows"); dropped > kMany) {
      warnings.push_back(fmt::format(
          "{} of the {} rows were dropped. `prefopt inspect` tells which, and why.", percent(dropped), rows));
    }
  }
  if (const double leaked = run.data_count("/eval_prompts_in_train"); leaked > 0) {
    warnings.push_back(
        fmt::format("{} {} a prompt that is also trained on, which flatters the "
                    "evaluation. Split the data by prompt.",
                    counted(std::llround(leaked), "held-out row"), leaked == 1 ? "has" : "have"));
  }
}

}  // namespace

bool has_rising_loss(const RunRecord& run) {
  const Series& losses = run.series("eval_loss");
  if (losses.size() < 2) return false;
  const double best = std::ranges::min(losses, {}, &Point::value).value;
  return losses.back().value - best > std::max(0.02 * std::abs(best), 0.01);
}

bool has_collapsed(const RunRecord& run) {
  Warnings warnings;
  check_chosen(run, warnings);
  check_answers(run, warnings);
  return !warnings.empty();
}

std::vector<std::string> find_warnings(const RunRecord& run) {
  Warnings warnings = find_reward_warnings(run);
  check_chosen(run, warnings);
  check_loss(run, warnings);
  check_answers(run, warnings);
  check_accuracy(run, warnings);
  check_rounds(run, warnings);
  check_data(run, warnings);
  if (const int64_t skipped = run.summary.skipped_steps.value_or(0); skipped > 0) {
    warnings.push_back(
        fmt::format("{} {} skipped, since the loss or gradient was not finite. Lower "
                    "training.learning_rate.",
                    counted(skipped, "step"), skipped == 1 ? "was" : "were"));
  }
  if (run.unread_lines > (run.is_finished() ? 0 : 1))
    warnings.push_back(fmt::format("The report leaves out {} of metrics.jsonl that cannot be read.",
                                   counted(run.unread_lines, "line")));
  std::ranges::copy(run.summary.logged_warnings, std::back_inserter(warnings));
  return warnings;
}

}  // namespace prefopt
