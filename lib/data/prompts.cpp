#include "data/prompts.h"

#include "base/text_file.h"
#include "base/unicode.h"
#include "data/messages.h"
#include "data/prompt_boundary.h"
#include "data/records.h"

namespace prefopt {
namespace {

constexpr size_t kMostPrompts = 100'000;

void add_system(Row& row, const std::optional<std::string>& system) {
  if (!system) return;
  if (row.form != Row::Form::messages)
    throw InputError("a system message needs a conversation; remove --system");
  if (!has_role(row.prompt[0], "system"))
    row.prompt.insert(row.prompt.begin(), make_message("system", *system));
}

PromptRow parse_prompt(Json object, bool as_chat, bool text_cells) {
  PromptRow prompt = PromptRow::parse(std::move(object), {.columns = {}, .as_chat = as_chat}, text_cells);
  if (prompt.row.form == Row::Form::messages && !as_chat)
    throw InputError("this is a conversation, which needs the chat template; remove --raw");
  return prompt;
}

}  // namespace

Row make_prompt(const std::string& text, PromptForm form, const std::optional<std::string>& system) {
  if (!is_utf8(text) || !is_utf8(system.value_or("")))
    throw InputError("the prompt is not valid UTF-8; save or type it as that");
  Row row;
  row.prompt =
      form == PromptForm::transcript ? fmt::format("{} {}{}", kHumanTurn, text, kAssistantTurn) : text;
  if (form == PromptForm::chat) {
    row.form = Row::Form::messages;
    row.prompt = Json::array({make_message("user", text)});
  }
  add_system(row, system);
  return row;
}

PromptForm prompt_form(const Config& config, const Dataset& data, const Tokenizer& tokenizer) {
  if (config.data.as_chat) return PromptForm::chat;
  const Counts counts =
      data.hides_train ? data.eval_reading.value_or(Reading()).counts : data.train_reading.counts;
  const auto most =
      std::ranges::max_element(counts.shapes, {}, [](const auto& entry) { return entry.second; });
  if (most == counts.shapes.end() || form_of(most->first) == "token ids")
    return tokenizer.has_chat_template() ? PromptForm::chat : PromptForm::text;
  if (is_conversation(most->first)) return PromptForm::chat;
  return form_of(most->first) == "transcripts" ? PromptForm::transcript : PromptForm::text;
}

std::vector<PromptRow> read_prompts(const std::string& name, PromptForm form,
                                    const std::optional<std::string>& system) {
  std::vector<PromptRow> prompts;
  const auto add = [&](const std::string& place, const std::function<PromptRow()>& parse) {
    if (prompts.size() == kMostPrompts)
      throw InputError("{} has more than the limit of {} prompts; split it", name, kMostPrompts);
    at_place(name + place, [&] { add_system(prompts.emplace_back(parse()).row, system); });
  };
  if (format_by_name(name).empty()) {
    LineReader lines(expand_home(name), kMaxRowBytes);
    while (const auto line = lines.next()) {
      if (trim(*line).empty()) continue;
      if (lines.take_invalid() || line->find('\0') != std::string::npos)
        throw InputError("{}:{}: {}", name, lines.line_number(), kInvalidText);
      add(fmt::format(":{}", lines.line_number()), [&] { return PromptRow{make_prompt(*line, form)}; });
    }
  } else {
    const auto records = open_records(expand_home(name), name, {.names = {}, .only_prompts = true});
    while (const auto record = records->next()) {
      add(record->place,
          [&] { return parse_prompt(record->parse(), form == PromptForm::chat, records->has_text_cells()); });
    }
  }
  if (prompts.empty()) throw InputError("{} has no prompts; write one on each line", name);
  return prompts;
}

}  // namespace prefopt
