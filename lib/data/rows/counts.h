#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/json/json.h"
#include "config/config.h"
#include "data/rows/row_kind.h"

namespace prefopt {

/// The reason why a row is left out.
enum class Drop : uint8_t {
  malformed,
  no_prompt,
  no_answer,
  identical_answers,
  identical_after_cut,
  user_turn_in_answer,
  not_sampled,
  tie,
  no_rival,
  thumbs_down,
  not_best,
  frame_too_long,
  too_long,
  no_feedback,
  neutral,
  filtered,
  pooled,
  copy,
  contradiction,
};

/// A remark on a row that is kept.
enum class Note : uint8_t {
  prompt_cut,
  answer_cut,
  special_token,  ///< a conversation's own text spells a special token
  repeated_prompt,
  earlier_reasoning,
  earlier_answers,
  later_turns,
  unscored_answers,
  middle_answers,
  unprinted,  ///< the template drops a part of the row, which only a judge allows
  pooled,
  copy,
  contradiction,
};

/// The likely content of an ignored column.
enum class Hint : uint8_t { none, person, label, weight, prompt, answer, unprinted, split };

/// The facts about columns that are collected while rows are read.
struct ColumnFindings {
  std::map<std::string, Hint> ignored;      ///< the columns that were not used
  std::set<Role> roles;                     ///< the roles that were found in a column
  std::vector<std::string> prompt_columns;  ///< the prompt's columns in the first row that has any
  /// Up to two distinct `chat_template_kwargs` as JSON, which is enough to tell that the rows differ.
  std::set<std::string> template_arguments;
  std::set<double> numeric_thumbs;  ///< the numbers that were read as thumbs without `data.thumbs`
  /// The lowest and the highest score of the answers that have one.
  std::vector<double> score_range;
  static constexpr size_t kMostFilterValues = 8;
  /// The first few distinct values of each column that `data.where` or `data.split_by` names.
  std::map<std::string, std::set<std::string>> filter_values;
  std::set<std::string> matched_values;  ///< the values of `data.where` that some row has
  std::string first_columns;             ///< the columns of the first row that those keys were applied to

  void ignore(const std::string& column, Hint hint);
  void add_score(double score);
  void add_filter_value(const std::string& column, const std::string& value);
  void add(const ColumnFindings& other);

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(ColumnFindings, ignored, roles, prompt_columns, template_arguments,
                                 numeric_thumbs, score_range, filter_values, matched_values, first_columns)
};

/// The findings and notes of one row.
struct RowFindings : ColumnFindings {
  std::set<Note> notes;
};

/// The first few row numbers, as in "row 3, 7".
std::string list_first_rows(std::span<const int64_t> rows);

/// The counts of one source's rows: their kinds, and those that were dropped or have a note.
struct Counts {
  int64_t rows = 0;
  std::map<RowKind, int64_t> kinds;
  std::map<Drop, std::vector<int64_t>> dropped;  ///< the numbers of the dropped rows, by cause
  std::map<Note, std::vector<int64_t>> noted;
  ColumnFindings findings;

  /// Appends the counts of the rows that follow these.
  void append(const Counts& later);

  /// Drops rows that were kept, with their notes. `numbers` must be sorted.
  void drop(Drop cause, std::span<const int64_t> numbers);
  [[nodiscard]] int64_t count(Drop cause) const {
    return dropped.contains(cause) ? std::ssize(dropped.at(cause)) : 0;
  }
  [[nodiscard]] int64_t kept() const;
  [[nodiscard]] std::vector<int64_t> rows_with(Note note) const;
  /// Whether any row's kind passes `test`.
  template <class Test>
  [[nodiscard]] bool has_kind(const Test& test) const {
    return std::ranges::any_of(kinds, [&](const auto& entry) { return std::invoke(test, entry.first); });
  }
  /// Whether any row has that notation, and was not turned into messages.
  [[nodiscard]] bool has(Notation notation) const {
    return has_kind([=](const RowKind& kind) { return kind.is(notation); });
  }
  /// The number of rows by RowKind::name().
  [[nodiscard]] std::map<std::string, int64_t> by_name() const;
  /// The counts on one line. `list_rows` adds a line for each kind of drop and note, with its first rows.
  [[nodiscard]] std::string describe(bool list_rows = false) const;
  /// An extra line that names the ignored columns, or an empty string.
  [[nodiscard]] std::string describe_ignored() const;
  [[nodiscard]] Json summary() const;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(Counts, rows, kinds, dropped, noted, findings)
};

}  // namespace prefopt
