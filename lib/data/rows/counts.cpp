#include "data/rows/counts.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/quantities.h"
#include "base/text/unicode.h"

namespace prefopt {
namespace {

struct Naming {
  const char* key;
  const char* words;
};

constexpr auto kDropNames = std::to_array<Naming>({
    {"malformed", "malformed"},
    {"no_prompt", "no prompt token"},
    {"no_answer", "no answer token"},
    {"identical_answers", "identical answers"},
    {"identical_after_cut", "identical answers after the cut"},
    {"user_turn_in_answer", "a user's turn in an answer"},
    {"not_sampled", "not in the sample"},
    {"tie", "a tie"},
    {"no_rival", "no other answer to its prompt"},
    {"thumbs_down", "a thumbs-down"},
    {"not_best", "not the best answer to its prompt"},
    {"frame_too_long", "no room beside the system prompt and tools"},
    {"too_long", "too long"},
    {"no_feedback", "no feedback"},
    {"neutral", "neither a thumbs-up nor a thumbs-down"},
    {"filtered", "by data.where"},
    {"pooled", "pooled with another rater's row"},
    {"copy", "a copy of an earlier row"},
    {"contradiction", "contradicted by another row"},
});

constexpr auto kNoteNames = std::to_array<Naming>({
    {"prompts_cut", "with the prompt cut"},
    {"answers_cut", "with an answer cut"},
    {"special_tokens", "with a special token in a message"},
    {"repeated_prompts", "whose answers repeat the prompt, which is used once"},
    {"earlier_reasoning", "whose earlier turns lose their reasoning in the template"},
    {"earlier_answers", "with earlier answers that only data.train_on=all would score"},
    {"later_turns", "with turns after the last scored one, which are left out"},
    {"unscored_answers", "with answers that lack a score, which are left out"},
    {"middle_answers", "with answers between the best and the worst, which are left out"},
    {"unprinted", "with a part that the template does not print"},
    {"pooled", "with the feedback of several raters"},
    {"copies", "copied from an earlier row"},
    {"contradictions", "contradicted by another row"},
});

std::vector<std::string> names_of(const std::map<std::string, Hint>& ignored) {
  std::vector<std::string> names;
  for (const auto& entry : ignored) names.push_back(entry.first);
  return names;
}

}  // namespace

void ColumnFindings::ignore(const std::string& column, Hint hint) {
  // Columns with a hint have a higher limit, so that unimportant ones cannot crowd them out.
  const size_t most = hint == Hint::none ? 100 : 200;
  Hint& known = ignored[ignored.size() < most || ignored.contains(column) ? column : "(others)"];
  known = std::max(known, hint);
}

void ColumnFindings::add_score(double score) {
  score_range.resize(2, score);
  score_range = {std::min(score_range[0], score), std::max(score_range[1], score)};
}

void ColumnFindings::add_filter_value(const std::string& column, const std::string& value) {
  if (std::set<std::string>& values = filter_values[column]; values.size() < kMostFilterValues)
    values.insert(value);
}

void ColumnFindings::add(const ColumnFindings& other) {
  for (const auto& [column, values] : other.filter_values) {
    for (const std::string& value : values) add_filter_value(column, value);
  }
  matched_values.insert(other.matched_values.begin(), other.matched_values.end());
  if (first_columns.empty()) first_columns = other.first_columns;
  for (const double score : other.score_range) add_score(score);
  for (const std::string& arguments : other.template_arguments) {
    if (template_arguments.size() < 2) template_arguments.insert(arguments);
  }
  numeric_thumbs.insert(other.numeric_thumbs.begin(), other.numeric_thumbs.end());
  for (const auto& [column, hint] : other.ignored) ignore(column, hint);
  roles.insert(other.roles.begin(), other.roles.end());
  if (prompt_columns.empty()) prompt_columns = other.prompt_columns;
}

std::string list_first_rows(std::span<const int64_t> rows) {
  constexpr size_t kMostShown = 8;
  return fmt::format("row {}{}", fmt::join(rows.first(std::min(rows.size(), kMostShown)), ", "),
                     rows.size() > kMostShown ? ", ..." : "");
}

void Counts::append(const Counts& later) {
  const auto extend = [&](std::vector<int64_t>& numbers, const std::vector<int64_t>& more) {
    for (const int64_t row : more) numbers.push_back(rows + row);
  };
  for (const auto& [kind, count] : later.kinds) kinds[kind] += count;
  for (const auto& [reason, numbers] : later.dropped) extend(dropped[reason], numbers);
  for (const auto& [note, numbers] : later.noted) extend(noted[note], numbers);
  findings.add(later.findings);
  rows += later.rows;
}

void Counts::drop(Drop cause, std::span<const int64_t> numbers) {
  if (numbers.empty()) return;
  std::vector<int64_t>& all = dropped[cause];
  std::ranges::inplace_merge(all, all.insert(all.end(), numbers.begin(), numbers.end()));
  for (auto& entry : noted)
    std::erase_if(entry.second, [&](int64_t row) { return std::ranges::binary_search(numbers, row); });
}

int64_t Counts::kept() const {
  int64_t count = rows;
  for (const auto& entry : dropped) count -= std::ssize(entry.second);
  return count;
}

std::vector<int64_t> Counts::rows_with(Note note) const {
  return noted.contains(note) ? noted.at(note) : std::vector<int64_t>();
}

std::map<std::string, int64_t> Counts::by_name() const {
  std::map<std::string, int64_t> named;
  for (const auto& [kind, count] : kinds) named[kind.name()] += count;
  return named;
}

std::string Counts::describe(bool list_rows) const {
  std::vector<std::string> names;
  const auto shapes = by_name();
  for (const auto& [shape, count] : shapes)
    names.push_back(shapes.size() > 1 ? fmt::format("{} {}", count, shape) : shape);
  std::string text = fmt::format("{} of {} kept", kept(), counted(rows, "row"));
  if (!names.empty()) text += fmt::format(" ({})", fmt::join(names, ", "));
  const auto add = [&](std::string_view what, std::span<const int64_t> numbers) {
    if (numbers.empty()) return;
    text += fmt::format("{}{} {}", list_rows ? "\n  " : "; ", numbers.size(), what);
    if (list_rows) text += ": " + list_first_rows(numbers);
  };
  for (const auto& [reason, numbers] : dropped) {
    add(fmt::format("dropped ({})", kDropNames.at(static_cast<size_t>(reason)).words), numbers);
  }
  for (const auto& [note, numbers] : noted) {
    add(kNoteNames.at(static_cast<size_t>(note)).words, numbers);
  }
  return text;
}

std::string Counts::describe_ignored() const {
  return findings.ignored.empty()
             ? ""
             : printable(fmt::format("\n  ignored columns: {}", fmt::join(names_of(findings.ignored), ", ")));
}

Json Counts::summary() const {
  Json reasons;
  for (const Naming& name : kDropNames) reasons[name.key] = 0;
  for (const auto& [reason, numbers] : dropped)
    reasons[kDropNames.at(static_cast<size_t>(reason)).key] = numbers.size();
  Json json{{"rows", rows}, {"kept", kept()}, {"dropped", reasons}};
  for (size_t note = 0; note < kNoteNames.size(); ++note)
    json[kNoteNames.at(note).key] = rows_with(static_cast<Note>(note)).size();
  json["shapes"] = by_name();
  json["ignored_columns"] = names_of(findings.ignored);
  return json;
}

}  // namespace prefopt
