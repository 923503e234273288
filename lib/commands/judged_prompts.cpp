#include "commands/judged_prompts.h"

#include <set>

#include "base/console/progress.h"
#include "base/text/unicode.h"
#include "config/options/config_file.h"
#include "data/encode/conversations.h"
#include "data/rows/messages.h"
#include "report/run_files.h"
#include "run/inputs/open_judge.h"
#include "saved/saved_model.h"

namespace prefopt {

std::vector<PromptRow> distinct_prompts(std::vector<PromptRow> prompts) {
  std::set<std::string> seen;
  const auto copies = std::erase_if(prompts, [&](const PromptRow& prompt) {
    Json said = prompt.row.form == Row::Form::messages ? Json::array() : prompt.row.prompt;
    for (size_t index = 0; said.is_array() && index < prompt.row.prompt.size(); ++index) {
      const Json& item = prompt.row.prompt[index];
      if (item.is_object())
        said.emplace_back(without_metadata(item))["content"] = fold_text(content_of(item));
    }
    if (said.is_string()) said = fold_text(said.get_ref<const std::string&>());
    return !seen.insert(dump_json({said, prompt.row.variables, prompt.row.prefill})).second;
  });
  if (copies > 0) notice(fmt::format("{} of the prompts are copies, and each is answered once", copies));
  return prompts;
}

void leave_out_trained(std::vector<PromptRow>& prompts, std::span<const std::string> models) {
  Conversations trained;
  for (const std::string& model : models) trained.add(conversations_behind(model));
  const auto count = std::erase_if(
      prompts, [&](const PromptRow& prompt) { return trained.contains(conversation_key(prompt.row)); });
  if (prompts.empty())
    throw InputError(
        "{} was trained on every prompt, so the figures would flatter it; name other prompts, or to judge "
        "these anyway, name the result of `prefopt export`",
        models.size() > 1 ? "one of the models" : "the model");
  if (count > 0) notice(fmt::format("{} of the prompts were trained on, and are left out", count));
}

bool was_trained_with_tools(const SavedModel& saved) {
  const auto run = run_folder_of(expand_home(saved.source));
  return run && load_config(*run / run_files::kConfig).online.tools;
}

std::vector<JudgeConfig> parse_judges(const std::optional<std::string>& flag) {
  if (!flag) return {};
  return at_place("--judge", [&, &text = *flag] {
    Config config;
    set_from_command_line(config, "online.judge", text);
    if (config.online.judge.empty()) throw InputError("it names no judge; name one, or remove it");
    return config.online.judge;
  });
}

std::vector<const PromptRow*> pointers_to(std::span<const PromptRow> prompts) {
  std::vector<const PromptRow*> pointers;
  for (const PromptRow& prompt : prompts) pointers.push_back(&prompt);
  return pointers;
}

JudgeList prepare_judges(std::span<const JudgeConfig> judges, const TrainingConfig& hardware, JudgeUse use,
                         std::span<const PromptRow> prompts) {
  return at_place("--judge", [&] {
    JudgeList list = open_judges(judges, hardware, use);
    for (const PromptRow& prompt : prompts)
      at_place(prompt.place.empty() ? excerpt(prompt.last_message_text()) : prompt.place,
               [&] { list.check_row(prompt); });
    list.prepare(pointers_to(prompts));
    return list;
  });
}

}  // namespace prefopt
