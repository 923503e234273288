#include "data/rows/prompt_row.h"

#include <algorithm>

#include "data/rows/messages.h"
#include "data/rows/shapes.h"

namespace prefopt {

PromptRow PromptRow::parse(Json object, RowOptions options, bool text_cells) {
  if (object.is_string()) object = Json{{"prompt", object}};
  if (object.is_array()) object = Json{{"messages", object}};
  if (!object.is_object())
    throw InputError("found a JSON {}; expected an object or a text", object.type_name());
  options.needs = Needs::prompt_only;
  // Sets of maths problems, such as MATH, have this name for their prompt.
  const auto items = object.items();
  const auto is_prompt = [&](const auto& item) {
    return is_prompt_column(item.key(), options.columns) || item.key() == "messages";
  };
  if (object.contains("problem") && std::none_of(items.begin(), items.end(), is_prompt))
    options.columns.names.try_emplace(Role::prompt, std::vector<std::string>{"problem"});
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
  if (!member(row.variables, "tools").empty()) return;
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
