// The built-in judges.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text/unicode.h"
#include "base/work_budget.h"
#include "data/rows/columns.h"
#include "data/rows/messages.h"
#include "data/rows/unused_columns.h"
#include "data/text/tokenizers/pattern.h"
#include "judge/final_answer.h"
#include "judge/judge.h"

namespace prefopt {

namespace {

/// The columns in which the right answer is looked for, if a checker names none. The first is verl's.
constexpr std::array kAnswerColumns{
    "reward_model.ground_truth", "ground_truth", "answer", "solution", "expected", "target"};

std::string_view result_of(std::string_view text) { return marked_result(text).value_or(trim(text)); }

/// The texts of a cell. Any item of a list is right.
std::vector<std::string> right_texts(const Json& cell) {
  std::vector<std::string> texts;
  for (const Json& item : cell.is_array() ? cell : Json::array({cell})) texts.push_back(json_as_text(item));
  return texts;
}

std::optional<LargeJson> json_in(std::string_view text) {
  if (!Json::accept(text)) return std::nullopt;
  return LargeJson(without_nulls(parse_json(text)));
}

bool has_think_format(std::string_view text, bool starts_in_reasoning) {
  text = trim(text);
  if (text.starts_with(kAnalysisChannel)) return text.find(kFinalChannel) != std::string_view::npos;
  if (!starts_in_reasoning && !text.starts_with(kStartOfReasoning)) return false;
  const size_t end = text.find(kEndOfReasoning);
  return end != std::string_view::npos && end == text.rfind(kEndOfReasoning) &&
         text.find(kStartOfReasoning, starts_in_reasoning ? 0 : 1) == std::string_view::npos;
}

void require_options_in_prompt(const PromptRow& prompt) {
  const RowCells cells(prompt.columns, false);
  for (const char* column : {"choices.text", "choices", "options", "A", "option_a", "opa"}) {
    const auto options = cells.find(column);
    if (!options) continue;
    if (holds(prompt.row, *options->value)) return;
    throw InputError(
        "the options in the column \"{}\" are not in the prompt, so the model could only guess; write them "
        "into it, with their letters",
        options->column);
  }
}

class Checker final : public Judge {
 public:
  explicit Checker(const JudgeConfig& config) : check_(config.check.value_or(CheckKind::exact)) {
    if (config.pattern) pattern_ = Pattern::regex(*config.pattern, Pattern::Dialect::python);
    if (config.column) {
      columns_ = {*config.column};
    } else if (check_ == CheckKind::number || check_ == CheckKind::exact || check_ == CheckKind::choice) {
      columns_.assign(kAnswerColumns.begin(), kAnswerColumns.end());
    }
  }

  [[nodiscard]] bool applies_to(const PromptRow& prompt) const override {
    const Json right = right_answer(prompt);
    if (right.is_null()) return columns_.empty();
    if (check_ == CheckKind::choice) require_options_in_prompt(prompt);
    for (const std::string& text : right_texts(right)) {
      const std::string shown = excerpt(result_of(text));
      if (check_ == CheckKind::number && !only_number(result_of(text)))
        throw InputError(
            "the right answer \"{}\" is not one number; mend the row, name another `column`, or use `check: "
            "exact`",
            shown);
      if (check_ == CheckKind::choice && !picked_letter(result_of(text)))
        throw InputError(
            "the right answer \"{}\" is not an option's letter, from A to J; mend the row, or name another "
            "`column`",
            shown);
    }
    if (check_ == CheckKind::json && right.is_string() && !json_in(json_as_text(right)))
      throw InputError(
          "the right answer \"{}\" is not JSON; mend or remove the row, or name another `column`",
          excerpt(json_as_text(right)));
    return true;
  }

  void score(std::span<AnswerGroup> groups) override {
    for (AnswerGroup& group : groups) {
      const Json right = right_answer(*group.prompt);
      if (right.is_null() && !columns_.empty()) group.refusal = "the row has no right answer";
      for (size_t index = 0; group.refusal.empty() && index < group.answers.size(); ++index)
        group.scores.push_back(passes_within_limits(group, index, right) ? 1 : 0);
    }
  }

 private:
  /// The row's right answer, or null if it has none.
  [[nodiscard]] Json right_answer(const PromptRow& prompt) const {
    const RowCells cells(prompt.columns, false);
    for (const std::string& column : columns_) {
      if (const auto cell = cells.find(column); cell && !is_blank(*cell->value)) return *cell->value;
    }
    return {};
  }

  /// An answer that takes too long to match, or that is nested too deeply, does not pass.
  [[nodiscard]] bool passes_within_limits(const AnswerGroup& group, size_t index, const Json& right) const {
    constexpr int64_t kMostSteps = 50'000'000;
    try {
      const WorkBudget budget("the checker", kMostSteps);
      return passes(group.answers[index], group.starts_in_reasoning(index),
                    group.context(index).finish == Finish::stop, right);
    } catch (const InputError&) {
      return false;
    }
  }

  [[nodiscard]] bool passes(const std::string& answer, bool starts_in_reasoning, bool has_ended,
                            const Json& right) const {
    if (pattern_) return pattern_->occurs_in(answer);
    if (check_ == CheckKind::think_format) return has_think_format(answer, starts_in_reasoning);
    const std::string_view reply = split_reasoning(answer, starts_in_reasoning).reply;
    if (check_ == CheckKind::json) {
      const auto value = json_in(reply);
      return value && (right.is_null() ? value->is_structured() : value == json_in(json_as_text(right)));
    }
    // An answer that was cut off has a result only where it has closed one.
    if (!has_ended && (!marked_result(reply) || trim(reply).ends_with(result_of(reply)))) return false;
    return std::ranges::any_of(right_texts(right),
                               [&](const std::string& text) { return matches(reply, text); });
  }

  [[nodiscard]] bool matches(std::string_view reply, std::string_view right) const {
    if (check_ == CheckKind::choice)
      return picked_letter(result_of(reply)) == picked_letter(result_of(right));
    if (check_ == CheckKind::exact) return result_of(reply) == result_of(right);

    const auto marked = marked_result(reply);
    const auto given = marked ? only_number(*marked) : stated_number(reply),
               wanted = only_number(result_of(right));
    return given && given == wanted;
  }

  CheckKind check_;
  std::optional<Pattern> pattern_;
  std::vector<std::string> columns_;  ///< where the right answer may be; empty if the check needs none
};

}  // namespace

std::unique_ptr<Judge> checker_judge(const JudgeConfig& config) { return std::make_unique<Checker>(config); }

}  // namespace prefopt
