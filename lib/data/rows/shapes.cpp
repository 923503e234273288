#include "data/rows/shapes.h"

#include <algorithm>

#include "base/text/dates.h"
#include "base/text/unicode.h"
#include "data/rows/column_advice.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

using Style = RowShape::Style;

/// Expands ms-swift's rejected answer, which replaces all that follows the last user's or tool's turn.
void rewrite_swift(Json& object) {
  Json rejected = unpacked(member(object, "rejected_response"));
  Json whole = unpacked(member(object, "messages"));
  if (!whole.is_array() || rejected.is_null()) return;
  if (!rejected.is_array() || rejected.empty() || !rejected[0].contains("role"))
    rejected = Json::array({make_message("assistant", object["rejected_response"])});
  const auto is_given = [](const Json& message) {
    const std::string role = to_lower(member_or<std::string>(message, "role", ""));
    return role == "user" || role == "human" || role == "tool";
  };
  while (!whole.empty() && !is_given(whole.back())) whole.erase(whole.size() - 1);
  whole.insert(whole.end(), rejected.begin(), rejected.end());
  object["rejected_response"] = std::move(whole);
}

/// Converts Kaggle's Chatbot Arena, which has a list of texts for each side and a column for each outcome.
void rewrite_kaggle(Json& object) {
  const Json prompts = unpacked(member(object, "prompt"));
  for (const char* side : {"response_a", "response_b"}) {
    const Json answers = unpacked(member(object, side));
    if (!prompts.is_array() || !answers.is_array() || answers.size() != prompts.size()) continue;
    object[side] = Json::array();
    for (size_t turn = 0; turn < prompts.size(); ++turn) {
      object[side].push_back(make_message("user", prompts[turn]));
      object[side].push_back(make_message("assistant", answers[turn].is_null() ? Json("") : answers[turn]));
    }
    object.erase("prompt");
  }
  const auto is_set = [&](const char* column) { return as_thumb(member(object, column)).value_or(false); };
  object["winner_model_a"] = is_set("winner_model_a") == is_set("winner_model_b") ? "tie"
                             : is_set("winner_model_a")                           ? "a"
                                                                                  : "b";
  object.erase("winner_model_b");
  object.erase("winner_tie");
}

/// Splits a HelpSteer 2 prompt into messages, at the marks that start its later turns.
void rewrite_helpsteer(Json& object) {
  constexpr std::string_view kMark = "\n<extra_id_1>";
  const auto prompt = member(object, "prompt").is_string() ? object["prompt"].get<std::string>() : "";
  if (prompt.find(kMark) == std::string::npos) return;
  Json messages = Json::array();
  const std::string turns = "User\n" + prompt;
  for (size_t begin = 0, end = 0; end != std::string::npos; begin = end + kMark.size()) {
    end = turns.find(kMark, begin);
    const std::string turn = turns.substr(begin, end - begin) + "\n";
    messages.push_back(make_message(turn.substr(0, turn.find('\n')), trim(turn.substr(turn.find('\n')))));
  }
  object["prompt"] = std::move(messages);
}

/// Every shape, in the order in which they are tried. To read another tool's rows, add a row here.
const std::vector<RowShape>& shapes() {
  using enum Role;
  using F = Feedback;
  // clang-format off
  static const std::vector<RowShape> all{
      {"", F::pair, Style::ids, {{prompt, {"prompt_ids"}}, {chosen, {"chosen_ids"}}, {rejected, {"rejected_ids"}}}},
      {"lists", F::list, Style::ids, {{prompt, {"prompt_ids"}}, {answers, {"answer_ids"}}}},
      {"thumbs", F::thumb, Style::ids, {{prompt, {"prompt_ids"}}, {completion, {"chosen_ids"}}, {label, {"label"}}}},
      {"", F::none, Style::ids, {{prompt, {"prompt_ids"}}, {chosen, {"chosen_ids"}}}},

      {"", F::pair, Style::any, {{chosen, {"chosen"}}, {rejected, {"rejected"}}}},
      {"OpenAI", F::pair, Style::chat, {{prompt, {"input.messages"}}, {chosen, {"preferred_output"}}, {rejected, {"non_preferred_output"}}}},
      {"LLaMA-Factory", F::pair, Style::chat, {{chosen, {"chosen_messages"}}, {rejected, {"rejected_messages"}}}},
      {"ms-swift", F::pair, Style::chat, {{prompt, {"query"}}, {chosen, {"response"}}, {rejected, {"rejected_response"}}}},
      {"ms-swift", F::pair, Style::chat, {{chosen, {"messages"}}, {rejected, {"rejected_response"}}}, {}, rewrite_swift},
      {"ms-swift", F::pair, Style::chat, {{chosen, {"messages"}}, {rejected, {"rejected_messages"}}}},

      {"votes", F::pair, Style::any, {{a, {"response_a", "answer_a", "conversation_a"}}, {b, {"response_b", "answer_b", "conversation_b"}}, {winner, {"winner"}}}},
      {"Chatbot Arena", F::pair, Style::chat, {{a, {"response_a"}}, {b, {"response_b"}}, {winner, {"winner_model_a"}}}, {}, rewrite_kaggle},
      {"HelpSteer 2", F::pair, Style::chat, {{a, {"response_1"}}, {b, {"response_2"}}, {winner, {"preference_strength"}}},
       {{"-3", "-2", "-1"}, {"1", "2", "3"}, {"0"}}, rewrite_helpsteer},
      {"HelpSteer 3", F::pair, Style::chat, {{prompt, {"context"}}, {a, {"response1"}}, {b, {"response2"}}, {winner, {"overall_preference"}}},
       {{"-3", "-2", "-1"}, {"1", "2", "3"}, {"0"}}},
      {"SHP", F::pair, Style::chat, {{prompt, {"history"}}, {a, {"human_ref_A"}}, {b, {"human_ref_B"}}, {winner, {"labels"}}}, {{"1"}, {"0"}}},
      {"PKU-SafeRLHF", F::pair, Style::chat, {{a, {"response_0"}}, {b, {"response_1"}}, {winner, {"better_response_id"}}}, {{"0"}, {"1"}}},

      {"edits", F::pair, Style::any, {{edit, {"edit", "edited", "user_edit", "edited_response", "edited_answer", "edited_completion", "edited_output", "correction", "corrected_response", "corrected_answer"}}, {completion, {"completion", "response", "output", "messages", "conversations", "answer"}}}},
      {"thumbs", F::thumb, Style::any, {{completion, {"completion", "response", "output", "messages", "conversations", "answer"}}, {label, {"label", "kto_tag"}}}},
      {"thumbs", F::thumb, Style::any, {{completion, {"completion", "response", "output", "messages", "conversations", "answer"}}, {label, {"thumb", "thumbs", "feedback", "rating"}}}},
      {"HelpSteer 2", F::rating, Style::chat, {{completion, {"response"}}, {score, {"helpfulness"}}}, {}, rewrite_helpsteer},
      {"ratings", F::rating, Style::any, {{completion, {"completion", "response", "output", "messages", "answer"}}, {score, {"score", "rating"}}}},
      {"ratings", F::rating, Style::any, {{completion, {"completion", "response", "output", "messages"}}, {ranks, {"rank"}}}},
      {"", F::none, Style::any, {{chosen, {"chosen", "completion"}}}},

      {"UltraFeedback", F::list, Style::chat, {{answers, {"completions.response"}}, {scores, {"completions.overall_score"}}}},
      {"Vertex AI", F::list, Style::chat, {{answers, {"completions.completion"}}, {scores, {"completions.score"}}}},
      {"NeMo-RL", F::list, Style::chat, {{prompt, {"context"}}, {answers, {"completions.completion"}}, {ranks, {"completions.rank"}}}},
      {"Nectar", F::list, Style::any, {{answers, {"answers.answer"}}, {ranks, {"answers.rank"}}}},
      {"lists", F::list, Style::any, {{answers, {"answers", "completions", "responses", "generations"}}, {scores, {"scores", "ratings"}}}},
      {"lists", F::list, Style::any, {{answers, {"answers", "completions", "responses", "generations"}}, {ranks, {"ranks"}}}},
      {"lists", F::list, Style::any, {{answers, {"answers", "output"}}}},

      {"ms-swift", F::none, Style::chat, {{prompt, {"query"}}, {completion, {"response"}}}},
      {"Vertex AI", F::none, Style::chat, {{completion, {"contents"}}}},
      {"", F::none, Style::any, {{completion, {"messages", "conversations", "conversation", "output", "response", "answer"}}}},
  };
  // clang-format on
  return all;
}

/// The names of the roles that any shape may have, where its own row gives none.
const std::map<Role, std::vector<std::string_view>>& usual_names() {
  static const std::map<Role, std::vector<std::string_view>> names{
      {Role::prompt, {"prompt", "question", "conversations", "messages", "contents", "instruction"}},
      {Role::system, {"system", "system_prompt", "system_instruction", "systemInstruction"}},
      {Role::history, {"history"}},
      {Role::tools, {"tools", "input.tools", "functions"}},
      {Role::scores, {"scores"}},
  };
  return names;
}

/// Columns that are read only beside another: Alpaca's `input`, and those that `inspect --json` writes.
constexpr auto kCompanions = std::to_array<std::string_view>(
    {"input", "chat_template_kwargs", "winner_model_b", "winner_tie", "chosen_weights", "rejected_weights",
     "answer_weights", "chosen_parts", "rejected_parts", "answer_parts", "sampled"});

bool holds_answers(Role role) {
  using enum Role;
  return role == chosen || role == rejected || role == a || role == b || role == edit || role == completion ||
         role == answers;
}

/// The user's names for a role. A row's only answer may be named as `chosen` or as `completion`.
const std::vector<std::string>* named_for(Role role, const RowShape& shape, const Columns& columns) {
  auto found = columns.names.find(role);
  if (found == columns.names.end() && role == Role::chosen && shape.feedback == Feedback::none)
    found = columns.names.find(Role::completion);
  if (found == columns.names.end() && role == Role::completion && !columns.names.contains(Role::rejected))
    found = columns.names.find(Role::chosen);
  return found == columns.names.end() ? nullptr : &found->second;
}

bool has_named_role(const RowShape& shape, const Columns& columns) {
  return std::ranges::any_of(shape.columns, [&](const auto& entry) {
    return entry.first != Role::prompt && named_for(entry.first, shape, columns) != nullptr;
  });
}

/// Whether a cell holds a changed answer. Logs also put a flag, a time or a placeholder there, or the answer
/// as it was.
bool is_edit(const Cell& cell, const RowShape& shape, const RowCells& cells, const Columns& columns) {
  if (!cell.value->is_string()) return cell.value->is_structured() && !cell.value->empty();
  const std::string_view text = trim(cell.value->get_ref<const std::string&>());
  const std::vector<Cell> original = cells_of(Role::completion, shape, cells, columns);
  if (original.empty() || *cell.value == *original[0].value) return false;
  const Json answer = unpacked(*original[0].value);
  const std::string last =
      json_as_text(answer.is_array() && !answer.empty() ? member(answer.back(), "content") : answer);
  if (trim(last) == text || text == "-" || text == "NA" || is_missing_value(to_lower(text))) return false;
  const std::string name = plain_name(cell.column);
  if (columns.names.contains(Role::edit) || name.starts_with("edited_") || name.starts_with("corrected_"))
    return true;
  const auto is_figure = [](std::string_view its) {
    return its.find_first_not_of("0123456789 .,:/+-") == std::string_view::npos;
  };
  return !as_thumb(*cell.value) && !is_iso_date(text) && (!is_figure(text) || is_figure(last));
}

/// Whether a column that was found by its name holds what that role needs.
bool suits(Role role, const Cell& cell, const RowShape& shape, const RowCells& cells,
           const RowOptions& options) {
  const Json& value = *cell.value;
  if (role == Role::ranks && shape.feedback == Feedback::rating) return as_number(value).has_value();
  if (role == Role::edit) return is_edit(cell, shape, cells, options.columns);
  if (options.columns.names.contains(role)) return true;
  // A number under a name such as "rating" may be on any scale.
  if (const std::string name = plain_name(cell.column);
      role == Role::label && name != "label" && name != "kto_tag")
    return !options.columns.names.contains(Role::score) &&
           (name.starts_with("thumb") || !as_written_number(value)) &&
           (as_thumb(value) || !options.thumbs.up.empty());
  if (role == Role::answers)
    return (cells.are_text() && cell.column != "output" ? unpacked(value) : value).is_array();
  // SFT rows often have a topic as their label, or some other text as their rating.
  if (options.needs == Needs::thumbs || options.needs == Needs::ranking) return true;
  return role == Role::label ? as_thumb(value) || options.thumbs.has_scale()
                             : role != Role::score || as_written_number(value).has_value();
}

/// Whether a row matches a tool's shape only through the user's names. Those may pick another column in that
/// tool's rows, but must not make other rows count as that tool's.
bool only_resembles(const RowShape& shape, const RowCells& cells, const Columns& columns) {
  const auto is_present = [&](std::string_view name) { return cells.find(name).has_value(); };
  return shape.style == Style::chat && std::ranges::any_of(shape.columns, [&](const auto& entry) {
           return entry.first != Role::prompt && named_for(entry.first, shape, columns) != nullptr &&
                  std::ranges::none_of(entry.second, is_present);
         });
}

/// Whether a cell beside a prompt is for a judge to read: a list, an object or a truth value that is no
/// message.
bool is_right_answer(const Json& value, const RowShape& shape, const RowCells& cells,
                     const RowOptions& options) {
  const Json& first = value.is_array() && !value.empty() ? value[0] : value;
  return (value.is_structured() || value.is_boolean()) && !first.contains("role") &&
         !first.contains("from") && shape.style == Style::any && shape.rewrite == nullptr &&
         !shape.columns.contains(Role::prompt) &&
         !cells_of(Role::prompt, shape, cells, options.columns).empty();
}

/// Whether a row has what a shape needs. With `skips_empty`, answers that are all empty count as absent.
bool has_shape(const RowShape& shape, const RowCells& cells, const RowOptions& options, bool skips_empty) {
  const Needs needs = options.needs;
  if (shape.feedback == Feedback::none && (needs == Needs::ranking || needs == Needs::thumbs)) return false;
  if (shape.style == Style::ids && has_named_role(shape, options.columns)) return false;
  // Another tool's name for a score must not outrank the user's ranks, nor the other way round.
  for (const auto& [its, other] : {std::pair{Role::scores, Role::ranks}, {Role::ranks, Role::scores}}) {
    if (shape.columns.contains(its) && options.columns.names.contains(other)) return false;
  }
  bool has_text = !skips_empty;
  for (const auto& entry : shape.columns) {
    const Role role = entry.first;
    const std::vector<Cell> found = cells_of(role, shape, cells, options.columns);
    if (found.empty() || (!holds_answers(role) && role != Role::prompt && is_blank(*found[0].value))) {
      if (role == Role::winner && (needs == Needs::every_answer || needs == Needs::prompt_only)) continue;
      return false;
    }
    has_text |= holds_answers(role) && !is_blank(*found[0].value);
    if (!suits(role, found[0], shape, cells, options)) return false;
    if (needs == Needs::prompt_only && holds_answers(role) &&
        is_right_answer(*found[0].value, shape, cells, options))
      return false;
  }
  return has_text && !only_resembles(shape, cells, options.columns);
}

/// Whether a row would have a shape if only it had a label, a score or a winner.
bool lacks_only_feedback(const RowCells& cells, const RowOptions& options) {
  const auto lacks = [&](Role role, const RowShape& shape) {
    const std::vector<Cell> found = cells_of(role, shape, cells, options.columns);
    return found.empty() || is_blank(*found[0].value);
  };
  return std::ranges::any_of(shapes(), [&](const RowShape& shape) {
    const auto& roles = shape.columns;
    const auto fits = [&](const auto& entry) {
      return lacks(entry.first, shape) != holds_answers(entry.first);
    };
    const bool is_judged = roles.contains(Role::winner) || roles.contains(Role::label);
    return shape.style == Style::any && is_judged && !cells.find("chosen") && !cells.find("rejected") &&
           !options.columns.names.contains(Role::rejected) && std::ranges::all_of(roles, fits);
  });
}

template <class Test>
bool any_name(const Columns& columns, const Test& test) {
  const auto passes = [&](const auto& entry) {
    return std::ranges::any_of(entry.second, [&](std::string_view name) { return test(entry.first, name); });
  };
  return std::ranges::any_of(columns.names, passes) || std::ranges::any_of(usual_names(), passes) ||
         std::ranges::any_of(
             shapes(), [&](const RowShape& shape) { return std::ranges::any_of(shape.columns, passes); });
}

/// Whether `path` is the column of that name, in lower case, or leads into it.
bool leads_to(std::string_view path, const std::string& column) {
  return (plain_name(path) + ".").starts_with(column + ".");
}

bool may_have_role(std::string_view name, Role wanted, const Columns& columns) {
  const std::string plain = plain_name(name);
  return any_name(columns,
                  [&](Role role, std::string_view path) { return role == wanted && leads_to(path, plain); });
}

/// Narrows a list with a value for each turn to the last turn's, if no other turn has one.
Cell of_last_turn(Cell cell) {
  const Json& turns = *cell.value;
  if (turns.is_array() && !turns.empty() &&
      std::all_of(turns.begin(), turns.end() - 1, std::mem_fn(&Json::is_null)))
    cell.value = &turns.back();
  return cell;
}

}  // namespace

std::optional<bool> as_thumb(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (const auto number = as_number(value))
    return *number == 0 || std::abs(*number) == 1 ? std::optional(*number == 1) : std::nullopt;
  const std::string word = value.is_string() ? plain_name(value.get_ref<const std::string&>()) : "";
  constexpr auto kWords =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"true", "false"},
                                                                    {"yes", "no"},
                                                                    {"up", "down"},
                                                                    {"thumbs_up", "thumbs_down"},
                                                                    {"thumb_up", "thumb_down"},
                                                                    {"thumbsup", "thumbsdown"},
                                                                    {"👍", "👎"},
                                                                    {"good", "bad"},
                                                                    {"positive", "negative"},
                                                                    {"pos", "neg"},
                                                                    {"accepted", "rejected"},
                                                                    {"pass", "fail"},
                                                                    {"correct", "incorrect"},
                                                                    {"like", "dislike"},
                                                                    {"liked", "disliked"},
                                                                    {"upvote", "downvote"},
                                                                    {"helpful", "unhelpful"},
                                                                    {"desirable", "undesirable"},
                                                                    {"+1", "_1"}});
  for (const auto& [up, down] : kWords) {
    if (word == up || word == down) return word == up;
  }
  return std::nullopt;
}

std::vector<Cell> cells_of(Role role, const RowShape& shape, const RowCells& cells, const Columns& columns) {
  std::vector<Cell> found;
  if (const auto* named = named_for(role, shape, columns)) {
    for (const std::string& name : *named) {
      if (auto cell = cells.find(name))
        found.push_back(role == Role::label || role == Role::score ? of_last_turn(std::move(*cell))
                                                                   : std::move(*cell));
    }
    return found;
  }
  const bool is_own = shape.columns.contains(role);
  if (!is_own && !usual_names().contains(role)) return found;
  // A column that holds the answers, or that the user has given another role, is not also the prompt.
  const auto is_taken = [&](const Cell& cell) {
    const auto takes = [&](const auto& entry) {
      const std::vector<Cell> others = cells_of(entry.first, shape, cells, columns);
      return std::ranges::count(others, cell.column, &Cell::column) > 0;
    };
    return !is_own &&
           (std::ranges::any_of(shape.columns, takes) || std::ranges::any_of(columns.names, takes));
  };
  for (const std::string_view name : (is_own ? shape.columns : usual_names()).at(role)) {
    auto cell = cells.find(name);
    if (!cell || is_taken(*cell)) continue;
    found.push_back(std::move(*cell));
    if (auto input = name == "instruction" ? cells.find("input") : std::nullopt; input && !is_taken(*input))
      found.push_back(std::move(*input));
    break;
  }
  return found;
}

const RowShape& find_shape(const RowCells& cells, const RowOptions& options) {
  // A table has a cell in every column, so one that mixes shapes leaves those of the other shapes empty.
  for (const bool skips_empty : {true, false}) {
    for (const bool is_named : {true, false}) {
      for (const RowShape& shape : shapes()) {
        if (has_named_role(shape, options.columns) == is_named &&
            has_shape(shape, cells, options, skips_empty && cells.are_text()))
          return shape;
      }
    }
  }
  static const RowShape unanswered{"", Feedback::none, Style::any, {}};
  if (options.needs == Needs::prompt_only) return unanswered;
  if (lacks_only_feedback(cells, options)) throw NoFeedback("{}", advise_on_columns(cells, options));
  throw InputError("{}", advise_on_columns(cells, options));
}

bool is_used_column(std::string_view name, const WantedColumns& columns) {
  const std::string plain = plain_name(name);
  return hint_of(name) == Hint::prompt || is_media_column(name) ||
         std::ranges::count(kCompanions, plain) > 0 || plain == "split" || plain == kSavedRowNumber ||
         std::ranges::any_of(columns.others(),
                             [&](const std::string& path) { return leads_to(path, plain); }) ||
         any_name(columns, [&](Role /*role*/, std::string_view path) { return leads_to(path, plain); });
}

bool is_prompt_column(std::string_view name, const Columns& columns) {
  return may_have_role(name, Role::prompt, columns);
}

bool is_label_column(std::string_view name, const Columns& columns) {
  // The user may have given a column of that name another role.
  const auto takes = [&](const auto& entry) {
    return entry.first != Role::label && plain_name(entry.second[0]) == plain_name(name);
  };
  return may_have_role(name, Role::label, columns) && std::ranges::none_of(columns.names, takes);
}

bool is_answer_column(std::string_view name, const Columns& columns) {
  const std::string plain = plain_name(name);
  return any_name(columns, [&](Role role, std::string_view path) {
    return holds_answers(role) && leads_to(path, plain);
  });
}

}  // namespace prefopt
