#include "data/rows/prompt_row.h"

#include "data/rows/messages.h"

namespace prefopt {

PromptRow PromptRow::parse(Json object, RowOptions options, bool text_cells) {
  if (object.is_string()) object = Json{{"prompt", object}};
  if (object.is_array()) object = Json{{"messages", object}};
  if (!object.is_object())
    throw InputError("found a JSON {}; expected an object or a text", object.type_name());
  options.needs = Needs::prompt_only;
  PromptRow prompt{parse_row(object, options, text_cells)};
  Row& row = prompt.row;
  if (row.prompt.empty() || row.lacks_prompt)
    throw InputError("the row has no prompt; add one, or remove it");
  row.answers.clear();
  row.scores.clear();
  for (const auto& [name, cell] : object.items()) {
    if (!cell.is_binary()) prompt.columns[name] = cell;
  }
  return prompt;
}

void PromptRow::offer(const Json& tools) {
  if (tools.is_null() || !member(row.variables, "tools").empty()) return;
  if (row.form != Row::Form::messages)
    throw InputError(
        "tools are listed by the chat template, and this prompt is plain text; give it as a conversation");
  row.variables["tools"] = tools;
}

Json PromptRow::as_written() const {
  const bool was_text = !row.kind.is_written_as_messages();
  return was_text && row.is_one_question() ? row.prompt[0]["content"] : row.prompt;
}

std::string PromptRow::last_message_text() const {
  return json_as_text(row.form == Row::Form::messages ? member(row.prompt.back(), "content") : row.prompt);
}

}  // namespace prefopt
