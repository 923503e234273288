#include "data/rows/feedback.h"

#include <algorithm>
#include <limits>

#include "base/text/unicode.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

using AnswerScores = std::vector<std::optional<double>>;

/// Whether a cell says that an answer has no score.
bool is_unscored(const Json& value) {
  const std::string word = value.is_string() ? to_lower(trim(value.get_ref<const std::string&>())) : "";
  return is_blank(value) || word == "n/a" || word == "na" || word == "#n/a";
}

bool is_one_of(const Json& value, const std::vector<std::string>& words) {
  const auto number = as_number(value);
  const std::string word = plain_name(json_as_text(value));
  return std::ranges::any_of(words, [&](const std::string& each) {
    return number ? as_number(each) == number : plain_name(each) == word;
  });
}

/// The words for each outcome that need no `data.winner`, with the names of the two answers' columns.
WinnerValues usual_outcomes(const std::string& a, const std::string& b) {
  const auto last_step = [](const std::string& path) { return path.substr(path.rfind('.') + 1); };
  // A list's index, or a column that is named by a number, says nothing of how the winner is numbered.
  const auto own_name = [&](const std::string& path) {
    return as_number(last_step(path)) ? path + "." : last_step(path);
  };
  return {{"a", "model_a", "response_a", "answer_a", "left", "first", a, own_name(a)},
          {"b", "model_b", "response_b", "answer_b", "right", "second", b, own_name(b)},
          {"tie", "tie (bothbad)", "tie (both bad)", "both_bad", "bothbad", "both_good", "both", "neither",
           "draw", "equal"}};
}

AnswerScores read_winner(RoleReader& reader, const Cell& cell) {
  const std::string a = reader.take(Role::a).at(0).column;
  const std::string b = reader.take(Role::b).at(0).column;
  // Another tool's numbers are known only for the shape's own column.
  const bool is_own =
      !reader.options.columns.names.contains(Role::winner) || hint_of(cell.column) == Hint::label;
  const bool has_own_answers =
      !reader.options.columns.names.contains(Role::a) && !reader.options.columns.names.contains(Role::b);
  WinnerValues values =
      is_own && has_own_answers && !reader.shape.winner.empty() ? reader.shape.winner : usual_outcomes(a, b);
  if (!reader.options.winner.empty()) values = reader.options.winner;
  const std::string word = json_as_text(*cell.value);
  const auto is_among = [&](const std::vector<std::string>& words) { return is_one_of(*cell.value, words); };
  if (is_among(values.a) || is_among(values.b) || is_among(values.tie)) {
    return {is_among(values.b) ? 0 : 1, is_among(values.a) ? 0 : 1};
  }
  if (!reader.options.winner.empty())
    throw InputError("column \"{}\": data.winner does not say what {} means; add it to a, b or tie there",
                     excerpt(cell.column), excerpt(word));
  throw InputError(
      "column \"{}\": prefopt does not guess what {} means, since tools number answers from 0 or from 1; "
      "look up the values that "
      "pick \"{}\" and \"{}\", and set data.winner={{a: VALUE, b: VALUE}}, with any that mean a tie as `tie`",
      excerpt(cell.column), excerpt(word), excerpt(a), excerpt(b));
}

/// The scores of a list, from one cell or from a cell for each answer.
AnswerScores read_scores(const std::vector<Cell>& cells, size_t answers, double sign) {
  const Cell& cell = cells[0];
  Json values = cells.size() == 1 ? unpacked(*cell.value) : Json::array();
  for (size_t index = 0; cells.size() > 1 && index < cells.size(); ++index)
    values.push_back(*cells[index].value);
  if (!values.is_array() || values.size() != answers)
    throw InputError("column \"{}\": expected a list with a number for each of the {} answers",
                     excerpt(cell.column), answers);
  AnswerScores scores;
  for (const Json& value : values) {
    const auto number = as_written_number(value);
    if (!number && !is_unscored(value))
      throw InputError("column \"{}\": found {}; expected a number, or null for an answer that has none",
                       excerpt(cell.column), excerpt(dump_json(value)));
    scores.push_back(number ? std::optional(sign * *number + 0) : std::nullopt);
  }
  return scores;
}

/// Refuses a list whose score column is empty. Only a list without that column is in order of preference.
void refuse_empty_scores(const RoleReader& reader, Role role) {
  const auto named = reader.options.columns.names.find(role);
  const bool is_named = named != reader.options.columns.names.end();
  for (const std::string& column :
       is_named ? named->second : std::vector<std::string>{"scores", "ratings", "ranks"}) {
    if (is_named || reader.row_cells.has_column(column))
      throw NoFeedback("column \"{}\" is empty, so the row has no feedback; fill it in, or remove the row",
                       excerpt(column));
  }
}

std::optional<double> read_rating(RoleReader& reader) {
  constexpr double kAny = std::numeric_limits<double>::infinity();
  const Role role = reader.shape.columns.contains(Role::ranks) ? Role::ranks : Role::score;
  const auto cell = reader.take_one(role);
  const auto number =
      cell && !is_unscored(*cell->value) ? reader.read_number(role, -kAny, kAny) : std::nullopt;
  return number && role == Role::ranks ? 0 - *number : number;
}

/// Reads a thumb as 1 or 0. Returns nothing for a label that `data.thumbs` calls neither.
std::optional<double> read_thumb(RoleReader& reader, const Cell& cell) {
  if (cell.value->is_array())
    throw InputError(
        "column \"{}\": found several labels, and a row has one; write a row for each judged answer, which "
        "ends with it",
        excerpt(cell.column));
  const Thumbs& thumbs = reader.options.thumbs;
  const auto number = as_written_number(*cell.value);
  const bool is_stated = thumbs.has_scale() && (number || !thumbs.up.empty());
  const auto thumb = is_stated ? thumb_by(thumbs, *cell.value) : as_thumb(*cell.value);
  if (thumb && number && !is_stated) reader.numeric_thumb = number;
  if (thumb || is_stated) return thumb ? std::optional(*thumb ? 1.0 : 0.0) : std::nullopt;
  throw InputError("column \"{}\": found {}, and a label is true or false, or 1 or 0; {}",
                   excerpt(cell.column), excerpt(dump_json(*cell.value)),
                   number ? "if these are ratings, say which are good and bad, as in data.thumbs={at_least: "
                            "4, at_most: 2}, or name the column as the score in data.columns"
                          : "say what your labels mean, as in data.thumbs={up: [WORD], down: [WORD]}");
}

}  // namespace

std::optional<bool> thumb_by(const Thumbs& thumbs, const Json& value) {
  const auto number = as_written_number(value);
  if (is_one_of(value, thumbs.up) || (thumbs.at_least && number >= thumbs.at_least)) return true;
  const bool is_low = number && thumbs.at_least && *number <= thumbs.at_most.value_or(*number);
  return is_low || is_one_of(value, thumbs.down) ? std::optional(false) : std::nullopt;
}

AnswerScores read_feedback(RoleReader& reader, size_t answers) {
  const RowShape& shape = reader.shape;
  const bool is_judged =
      reader.options.needs != Needs::every_answer && reader.options.needs != Needs::prompt_only;
  if (shape.columns.contains(Role::winner)) {
    if (const auto cell = reader.take_one(Role::winner); cell && is_judged) return read_winner(reader, *cell);
  } else if (shape.feedback == Feedback::list) {
    const bool has_ranks =
        shape.columns.contains(Role::ranks) || reader.options.columns.names.contains(Role::ranks);
    const Role role = has_ranks ? Role::ranks : Role::scores;
    if (const std::vector<Cell> cells = reader.take_each(role); !cells.empty())
      return read_scores(cells, answers, has_ranks ? -1 : 1);
    if (is_judged) refuse_empty_scores(reader, role);
  } else if (shape.feedback == Feedback::rating) {
    return {read_rating(reader)};
  } else if (const auto cell =
                 shape.feedback == Feedback::thumb ? reader.take_one(Role::label) : std::nullopt) {
    return {read_thumb(reader, *cell)};
  }
  AnswerScores in_order;
  for (size_t count = answers; count > 0; --count) in_order.emplace_back(count - 1);
  return in_order;
}

}  // namespace prefopt
