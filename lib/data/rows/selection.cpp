#include "data/rows/selection.h"

#include <algorithm>
#include <numeric>

#include "base/crypto/hash.h"
#include "base/text/unicode.h"
#include "data/example.h"
#include "data/rows/feedback.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

using Scored = std::pair<double, Json>;

Row with_answers(Row row, std::span<Scored> answers) {
  for (auto& [score, answer] : answers) {
    row.scores.emplace_back(score);
    row.answers.push_back(std::move(answer));
  }
  return row;
}

/// Whether an answer says nothing and calls no tool, as when a cell was not filled in.
bool is_silence(const Row& row, const Json& answer) {
  if (row.form == Row::Form::text) return trim(answer.get_ref<const std::string&>()).empty();
  return row.form == Row::Form::messages && row.prefill.empty() &&
         std::ranges::all_of(answer, [](const Json& message) {
           return trim(content_of(message)).empty() && member(message, "tool_calls").empty() &&
                  member(message, "function_calls").empty();
         });
}

/// The first of a row's answers, which are sorted best first, if it is good enough to imitate.
Selected best_answer_of(Row row, std::span<Scored> answers, const Thumbs& thumbs) {
  const double best = answers.front().first;
  const auto is_up = row.has_scale && thumbs.has_scale()
                         ? thumb_by(thumbs, best)
                         : std::optional(row.kind.feedback != Feedback::thumb || best != 0);
  if (is_up != true) return {{}, is_up ? Drop::thumbs_down : Drop::neutral};
  if (row.kind.feedback == Feedback::pair && answers.size() > 1 && best == answers.back().first)
    return {{}, Drop::tie};
  if (is_silence(row, answers[0].second)) return {{}, Drop::no_answer};
  row.facts.is_list = false;
  answers[0].first = 1;
  return {{with_answers(std::move(row), answers.first(1))}};
}

/// A row for each answer whose score `thumb_of` calls up or down.
Selected as_thumbs(Row row, std::span<Scored> answers,
                   const std::function<std::optional<bool>(double)>& thumb_of, RowFindings& findings) {
  Selected thumbs;
  row.facts.is_list = false;
  for (Scored& answer : answers) {
    const std::optional<bool> is_up = thumb_of(answer.first);
    answer.first = is_up == true ? 1 : 0;
    if (is_up) thumbs.rows.push_back(with_answers(row, std::span(&answer, 1)));
    if (!is_up) findings.notes.insert(Note::middle_answers);
  }
  if (thumbs.rows.empty()) thumbs.drop = Drop::neutral;
  return thumbs;
}

}  // namespace

bool needs_grouping(const Row& row, const RowOptions& options) {
  const Needs needs = options.needs;
  if (needs == Needs::every_answer || (needs == Needs::thumbs && row.has_scale && options.thumbs.has_scale()))
    return false;
  return row.kind.feedback == Feedback::rating ||
         (row.kind.feedback == Feedback::thumb && needs == Needs::ranking);
}

uint64_t answer_group_key(const Row& row) {
  Json prompt = row.prompt;
  for (size_t index = 0; row.form == Row::Form::messages && index < prompt.size(); ++index)
    prompt[index] = without_metadata(prompt[index]);
  const std::string text = LargeJson(Json{prompt, row.variables, row.prefill, row.kind.feedback}).dump();
  return fingerprint(std::as_bytes(std::span(text)));
}

void add_to_list(Row& list, Row row) {
  list.facts.is_list = true;
  list.answers.push_back(std::move(row.answers.at(0)));
  list.scores.push_back(row.scores.at(0));
  const auto count = static_cast<double>(list.answers.size());
  list.facts.weight += (row.facts.weight - list.facts.weight) / count;
  list.facts.margin += (row.facts.margin - list.facts.margin) / count;
}

size_t put_best_first(Row& list) {
  size_t best = 0;
  for (size_t index = 1; index < list.answers.size(); ++index) {
    if (std::tie(list.scores[index], list.answers[best]) > std::tie(list.scores[best], list.answers[index]))
      best = index;
  }
  std::swap(list.answers[0], list.answers[best]);
  std::swap(list.scores[0], list.scores[best]);
  return best;
}

std::vector<std::vector<size_t>> split_answers(const Row& list) {
  std::vector<size_t> order(list.answers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](size_t index) { return std::tie(list.scores[index], list.answers[index]); });
  std::vector<std::vector<size_t>> parts((order.size() + kMostAnswers - 1) / kMostAnswers);
  for (size_t turn = 0; const size_t index : order) parts[turn++ % parts.size()].push_back(index);
  return parts;
}

Selected select_answers(Row row, const RowOptions& options, RowFindings& findings) {
  const Needs needs = options.needs;
  std::vector<Scored> answers;
  for (size_t index = 0; index < row.answers.size(); ++index) {
    const std::optional<double> score = row.scores[index];
    if (score || needs == Needs::every_answer) {
      answers.emplace_back(score.value_or(0), std::move(row.answers[index]));
    } else {
      findings.notes.insert(Note::unscored_answers);
    }
  }
  row.answers.clear();
  row.scores.clear();
  const bool is_thumb = row.kind.feedback == Feedback::thumb;
  if (answers.empty()) return {{}, is_thumb ? Drop::neutral : Drop::no_feedback};
  if (needs == Needs::every_answer || (needs == Needs::thumbs && is_thumb))
    return {{with_answers(std::move(row), answers)}};

  std::ranges::stable_sort(answers, std::greater(), &Scored::first);
  const double best = answers.front().first;
  const double worst = answers.back().first;
  if (needs == Needs::best_answer) return best_answer_of(std::move(row), answers, options.thumbs);
  if (needs == Needs::thumbs && row.has_scale && options.thumbs.has_scale())
    return as_thumbs(
        std::move(row), answers, [&](double score) { return thumb_by(options.thumbs, score); }, findings);
  if (best == worst) return {{}, answers.size() == 1 ? Drop::no_rival : Drop::tie};
  if (needs == Needs::ranking) return {{with_answers(std::move(row), answers)}};

  if (std::ranges::all_of(answers, [&](const Scored& each) { return each.second == answers[0].second; }))
    return {{}, Drop::identical_answers};
  const auto by_rank = [&](double score) {
    return score == best || score == worst ? std::optional(score == best) : std::nullopt;
  };
  return as_thumbs(std::move(row), answers, by_rank, findings);
}

}  // namespace prefopt
