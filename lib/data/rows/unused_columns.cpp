#include "data/rows/unused_columns.h"

#include <algorithm>
#include <cmath>

#include "base/text/unicode.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

void collect_texts(const Json& value, std::vector<std::string_view>& texts) {
  if (value.is_string()) texts.push_back(trim(value.get_ref<const std::string&>()));
  if (!value.is_structured()) return;
  for (const auto& [key, item] : value.items()) {
    if (key != "role" && key != "from" && key != "type") collect_texts(item, texts);
  }
}

/// Whether a value could say which answers of a list without scores are the better ones.
bool could_rank(const RoleReader& reader, const Row& row, const std::string& path, const Json& packed) {
  if (reader.shape.feedback != Feedback::list || reader.roles.contains(Role::scores) ||
      reader.roles.contains(Role::ranks))
    return false;
  const Json value = unpacked(packed);
  const auto is_mark = [](const Json& each) { return each.is_boolean() || as_written_number(each); };
  if (value.is_array()) return value.size() == row.answers.size() && std::ranges::all_of(value, is_mark);
  const std::string name = plain_name(path);
  const auto number = as_number(value);
  const bool numbers_rows = name == "id" || name == "index" || name == "idx" || name == "row";
  return !numbers_rows && number >= 0 && number <= static_cast<double>(row.answers.size()) &&
         number == std::round(number.value_or(0));
}

/// Whether the row's own feedback already covers a column that looks like a label.
bool is_covered_label(const RoleReader& reader, const std::string& path) {
  // A tool's own winner sums up its other judgements, but for one of safety.
  if (!reader.shape.winner.empty())
    return !path.starts_with("safer") || reader.options.columns.names.contains(Role::winner);
  // A rating beside a pair, a winner or a thumb is what that judgement was made from.
  return (reader.shape.feedback == Feedback::pair || reader.shape.feedback == Feedback::thumb) &&
         names_rating(path);
}

/// Whether a column beside an answer without feedback may say that the answer is bad.
bool could_reject(const RoleReader& reader, const Row& row, const std::string& path, const Json& value) {
  if (reader.shape.feedback != Feedback::none || reader.options.needs != Needs::best_answer ||
      is_blank(value))
    return false;
  if (names_reaction(path)) return true;
  const std::string word = value.is_string() ? plain_name(excerpt(value.get_ref<const std::string&>())) : "";
  return as_thumb(word) == false && word != "false" && word != "no" && !as_number(value) &&
         !holds(row, value);
}

/// Whether a column marks its row as one for evaluation.
bool marks_held_out(const std::string& path, const Json& value) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"test", "validation", "valid", "val", "dev", "eval"});
  return value.is_string() && plain_name(path) == "split" &&
         std::ranges::count(kWords, canonical_value(value)) > 0;
}

/// Guesses what an unused column holds. `comparisons` limits the checks that read the whole row.
Hint hint_for(const RoleReader& reader, const Row& row, const std::string& path, const Json& value,
              int& comparisons) {
  if (marks_held_out(path, value)) return Hint::split;
  if (could_rank(reader, row, path, value) || could_reject(reader, row, path, value)) return Hint::label;
  const Hint hint = is_blank(value) ? Hint::none : hint_of(path);
  // A field of one answer is not a part of the common prompt or judgement.
  const bool is_of_an_answer =
      path.starts_with("completions.") && reader.shape.style == RowShape::Style::chat;
  const bool is_harmless = hint == Hint::none || is_of_an_answer ||
                           (hint == Hint::label && is_covered_label(reader, path)) ||
                           (hint == Hint::prompt && --comparisons >= 0 && holds(row, value));
  if (!is_harmless) return hint;
  return names_person(path) ? Hint::person : Hint::none;
}

}  // namespace

bool holds(const Row& row, const Json& value) {
  std::vector<std::string_view> own;
  collect_texts(row.prompt, own);
  for (const Json& answer : row.answers) collect_texts(answer, own);
  std::vector<std::string_view> texts;
  const Json inner = unpacked(value);
  collect_texts(inner, texts);
  constexpr size_t kMostCompared = 100;
  texts.resize(std::min(texts.size(), kMostCompared));
  return !value.is_binary() && std::ranges::all_of(texts, [&](std::string_view text) {
    return std::ranges::any_of(
        own, [&](std::string_view each) { return find_text(each, text) != std::string_view::npos; });
  });
}

void note_unused_columns(RoleReader& reader, Row& row) {
  int comparisons = 20;
  const std::function<void(const std::string&, const Json&)> name = [&](const std::string& path,
                                                                        const Json& value) {
    // Report an object's keys one by one if any of them looks like a label.
    const auto judges = [](const auto& item) { return hint_of(item.key()) == Hint::label; };
    if (const auto items = value.items();
        value.is_object() && std::any_of(items.begin(), items.end(), judges)) {
      for (const auto& [key, inner] : items) {
        if (!inner.is_null()) name(path + "." + key, inner);
      }
      return;
    }
    if (is_blank(value) && is_used_column(path, reader.options.columns)) return;
    if (reader.options.refuses_media && !is_blank(value) && is_media_column(path)) {
      throw InputError(
          "the column \"{}\" holds an image, a video or a sound, and only this model's text tower is "
          "trained; leave out such rows with data.on_bad_row=skip",
          excerpt(path));
    }
    if (!path.empty()) row.findings.ignore(excerpt(path), hint_for(reader, row, path, value, comparisons));
  };
  reader.row_cells.for_each_unused(name);
}

}  // namespace prefopt
