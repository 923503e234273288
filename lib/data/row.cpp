#include "data/row.h"

#include <algorithm>
#include <optional>

#include "base/unicode.h"
#include "data/columns.h"
#include "data/common_prompt.h"
#include "data/messages.h"

namespace prefopt {
namespace {

bool is_blank(const Json& value) {
  return value.is_null() || (value.is_string() && value.get_ref<const std::string&>().empty());
}

Row parse_ids(const Json& object, bool needs_pair, bool text_cells) {
  const auto ids = [&](const char* name) {
    Json list = *require_role(object, "", {&name, 1}).value;
    if (text_cells)
      list =
          at_place(fmt::format("column \"{}\"", name), [&] { return parse_json(list.get<std::string>()); });
    if (!list.is_array() || !std::ranges::all_of(list, &Json::is_number_integer)) {
      throw InputError("column \"{}\": expected a list of token ids", name);
    }
    return list;
  };
  Row row;
  row.form = Row::Form::ids;
  row.shape = "token ids";
  row.prompt = ids(usual::kIds[0]);
  row.answers.push_back(ids(usual::kIds[1]));
  if (needs_pair) row.answers.push_back(ids(usual::kIds[2]));
  return row;
}

void find_text_prompt(Row& row) {
  if (row.answers.size() < 2)
    throw InputError(
        "no prompt column, and no second text to find the prompt by; name yours in data.columns");
  const auto chosen = row.answers[0].get<std::string>();
  const size_t bytes = common_prompt_bytes(chosen, row.answers[1].get_ref<const std::string&>());
  row.prompt = chosen.substr(0, bytes);
  row.lacks_prompt = bytes == 0;
  row.shape = chosen.substr(0, bytes).ends_with(kAssistantTurn) ? "transcripts" : "whole texts";
  for (Json& answer : row.answers) answer = answer.get<std::string>().substr(bytes);
}

/// Refuses a row with an unused prompt-like column, or the answers' common start would train as the prompt.
void refuse_unused_prompt(const Json& object, const std::string& chosen) {
  for (const auto& [column, value] : object.items()) {
    if (!value.is_string() || !suggests_prompt(to_lower(trim(column))) ||
        chosen.find(trim(value.get_ref<const std::string&>())) != std::string::npos)
      continue;
    throw InputError(
        "no column \"prompt\" (found: {}); name it as in data.columns={{prompt: {}}}, or set "
        "data.columns=[chosen, rejected] if the answers hold it",
        column_names(object), excerpt(column));
  }
}

/// Strips the prompt from the answers if a transcript has it both in a column and at the start of each.
void drop_repeated_prompt(Row& row) {
  const auto& prompt = row.prompt.get_ref<const std::string&>();
  const auto repeats = [&](const Json& answer) {
    return answer.get_ref<const std::string&>().starts_with(prompt);
  };
  if (!prompt.ends_with(kAssistantTurn) || !std::ranges::all_of(row.answers, repeats)) return;
  for (Json& answer : row.answers) answer.get_ref<std::string&>().erase(0, prompt.size());
}

void settle_text_prompt(Row& row) {
  row.shape = "text";
  // A transcript holds its own prompt, whatever part of it stands in a column.
  const auto& chosen = row.answers[0].get_ref<const std::string&>();
  const bool is_whole = row.answers.size() > 1 && chosen.starts_with(kHumanTurn) &&
                        chosen.find(kAssistantTurn) != std::string::npos;
  const bool implicit = row.prompt.is_null() ||
                        (is_whole && !row.prompt.get_ref<const std::string&>().ends_with(kAssistantTurn));
  (implicit ? find_text_prompt : drop_repeated_prompt)(row);
}

void find_message_prompt(Row& row) {
  const auto count = static_cast<ptrdiff_t>(common_prompt_messages(row.answers.front(), row.answers.back()));
  row.prompt = Json(row.answers[0].begin(), row.answers[0].begin() + count);
  for (Json& answer : row.answers) answer.erase(answer.begin(), answer.begin() + count);
}

void make_conversation(Row& row) {
  row.form = Row::Form::messages;
  for (Json& answer : row.answers) {
    if (answer.is_string()) answer = Json::array({make_message("assistant", answer)});
    if (answer.empty())
      throw InputError("an answer is an empty list; it needs a message, whose content may be \"\"");
  }
  // UltraFeedback has a prompt column beside whole conversations, which hold the prompt again.
  const bool whole = std::ranges::all_of(row.answers, [](const Json& answer) {
    return !has_role(answer[0], "assistant") &&
           std::ranges::any_of(answer, [](const Json& message) { return has_role(message, "user"); });
  });
  if (whole && row.prompt.size() > 1 && has_role(row.prompt[0], "system") &&
      same_message(row.prompt[1], row.answers[0][0])) {
    for (Json& answer : row.answers) answer.insert(answer.begin(), row.prompt[0]);
  }
  const bool repeated =
      row.prompt.is_string() || (!row.prompt.empty() && same_message(row.prompt[0], row.answers[0][0]));
  const bool implicit = row.prompt.is_null() || (whole && repeated);
  row.shape = implicit ? "whole conversations" : "messages";
  if (implicit) find_message_prompt(row);
  if (row.prompt.is_string()) row.prompt = Json::array({make_message("user", row.prompt)});
}

/// Turns a text row into messages, for `data.as_chat`.
void text_to_conversation(Row& row) {
  if (row.shape == "whole texts") {
    throw InputError(
        "data.as_chat needs a prompt column or a Human/Assistant transcript; name the prompt in "
        "data.columns");
  }
  const std::string shape = row.shape;
  if (const auto prompt = row.prompt.get<std::string>(); is_transcript(prompt)) {
    for (Json& answer : row.answers) answer = parse_transcript(prompt + answer.get<std::string>());
    row.prompt = nullptr;
  }
  make_conversation(row);
  row.shape = shape + " as chat";
}

void add_system_message(Row& row, const Cell& cell) {
  if (is_blank(*cell.value)) return;
  if (!cell.value->is_string()) throw InputError("column \"{}\": expected a string", cell.column);
  if (row.prompt.empty() || !has_role(row.prompt[0], "system")) {
    row.prompt.insert(row.prompt.begin(), make_message("system", *cell.value));
  } else if (row.prompt[0]["content"] != *cell.value) {
    throw InputError("column \"{}\" and the first message give different system prompts; keep one",
                     cell.column);
  }
}

Json template_variables(const Json& object) {
  const auto structured = [&](const char* name, Json::value_t type) {
    const auto cell = find_cell(object, name);
    Json value = cell ? *cell->value : Json();
    if (value.is_string())
      value = is_blank(value) ? Json() : at_place(name, [&] { return parse_json(value.get<std::string>()); });
    if (!value.is_null() && value.type() != type)
      throw InputError("column \"{}\": expected a JSON {}", name, Json(type).type_name());
    return value;
  };
  Json variables = structured(usual::kVariables[1], Json::value_t::object);
  if (variables.is_null()) variables = Json::object();
  if (Json tools = structured(usual::kVariables[0], Json::value_t::array); !tools.empty())
    variables["tools"] = std::move(tools);
  return variables;
}

}  // namespace

Row parse_row(const Json& object, const RowOptions& options, bool text_cells) {
  const auto& [columns, needs_pair, as_chat] = options;
  if (!object.is_object()) {
    throw InputError("found a JSON {}; expected a JSON object for each row", object.type_name());
  }
  if (columns.chosen.empty() && find_cell(object, usual::kIds[1]))
    return parse_ids(object, needs_pair, text_cells);

  Row row;
  row.answers.push_back((needs_pair ? require_role(object, columns.chosen, usual::kChosen)
                                    : require_role(object, columns.chosen, usual::kAnswer))
                            .content(text_cells));
  const auto rejected = needs_pair ? require_role(object, columns.rejected, usual::kRejected)
                                   : find_role(object, columns.rejected, usual::kRejected);
  const auto prompt = columns.no_prompt ? std::nullopt : find_role(object, columns.prompt, usual::kPrompt);
  if (prompt) row.prompt = prompt->content(text_cells);
  if (rejected && (needs_pair || !prompt)) row.answers.push_back(rejected->content(text_cells));

  const auto system = find_role(object, columns.system, usual::kSystem);
  const bool text_answers = std::ranges::all_of(row.answers, &Json::is_string);
  if (!prompt && !text_answers && !std::ranges::all_of(row.answers, &Json::is_array)) {
    throw InputError("one answer is text and the other is messages; write both the same way");
  }
  const bool has_system = system && !is_blank(*system->value);
  if (!text_answers || row.prompt.is_array() || (system && prompt && !as_chat)) {
    make_conversation(row);
  } else if (has_system && !as_chat) {
    throw InputError(
        "a system column needs messages or a prompt column; name one in data.columns, or set data.as_chat");
  } else {
    if (!prompt && !columns.no_prompt) refuse_unused_prompt(object, row.answers[0]);
    settle_text_prompt(row);
    if (as_chat) text_to_conversation(row);
  }
  if (row.form == Row::Form::messages) {
    if (system) add_system_message(row, *system);
    row.variables = template_variables(object);
  }
  if (!needs_pair) row.answers.resize(1);
  return row;
}

}  // namespace prefopt
