#include "data/rows/prompt_boundary.h"

#include <algorithm>

#include "base/text/unicode.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

const std::string& text_of(const Json& value) { return value.get_ref<const std::string&>(); }

std::string_view common_start(const std::vector<Json>& texts) {
  std::string_view common = text_of(texts.at(0));
  for (const Json& text : texts)
    common = common.substr(0, std::ranges::mismatch(common, text_of(text)).in1 - common.begin());
  return common;
}

/// The length of the prompt within the answers' common prefix. In a transcript it ends after the last
/// "\n\nAssistant:". In other text it ends before the last white space, so that no word is cut.
size_t prompt_bytes(std::string_view common) {
  if (const size_t turn = common.rfind(kAssistantTurn); turn != std::string_view::npos)
    return turn + kAssistantTurn.size();

  while (!common.empty() && !last_character(common).valid) common.remove_suffix(1);
  // Chinese and Japanese have no spaces to go back to, and would lose the whole prompt.
  constexpr char32_t kFirstUnspacedScript = 0x2E80;
  while (!common.empty()) {
    const Character last = last_character(common);
    if (last.code >= kFirstUnspacedScript && !is_space(last.code)) break;
    common.remove_suffix(last.bytes);
    if (is_space(last.code)) break;
  }
  return common.size();
}

void move_to_prompt(Row& row, size_t bytes) {
  row.prompt = text_of(row.answers[0]).substr(0, bytes);
  for (Json& answer : row.answers) answer.get_ref<std::string&>().erase(0, bytes);
}

void find_text_prompt(Row& row) {
  const std::string_view common = common_start(row.answers);
  if (row.answers.size() < 2 &&
      (!common.starts_with(kHumanTurn) || common.find(kAssistantTurn) == std::string_view::npos))
    throw InputError(
        "no prompt column, and no second text to find the prompt by; name yours in data.columns");
  move_to_prompt(row, prompt_bytes(common));
  row.lacks_prompt = text_of(row.prompt).empty();
  row.kind.notation =
      text_of(row.prompt).ends_with(kAssistantTurn) ? Notation::transcripts : Notation::whole_texts;
}

/// Removes the prompt from the answers if each repeats it, at its start or after a template's prefix. A
/// single word does not count, since it may match by chance, and a chat's answer may quote its prompt.
void drop_repeated_prompt(Row& row, bool as_chat) {
  const std::string prompt = row.prompt;
  const std::string_view common = common_start(row.answers);
  const size_t at = find_text(common, prompt);
  if (at == 0 && prompt.ends_with(kAssistantTurn)) {
    move_to_prompt(row, prompt.size());
    return;
  }
  const std::string_view words = trim(prompt);
  const bool is_phrase = words.find_first_of(" \n") != std::string_view::npos || words.size() > 20;
  if (at == std::string_view::npos || !is_phrase || (as_chat && (at > 0 || row.answers.size() < 2))) return;
  const std::string_view frame = trim(common.substr(0, at));
  const bool is_framed = frame.starts_with('<') || frame.starts_with('[') || frame.ends_with(':');
  if (!frame.empty() && (!is_framed || row.answers.size() < 2)) return;
  move_to_prompt(row, std::max(at + prompt.size(), frame.empty() ? 0 : prompt_bytes(common)));
  row.findings.notes.insert(Note::repeated_prompt);
}

bool is_user_turn(const Json& message) { return has_role(message, "user"); }

void move_messages_to_prompt(Row& row, size_t count) {
  const auto end = static_cast<ptrdiff_t>(count);
  row.prompt = Json(row.answers[0].begin(), row.answers[0].begin() + end);
  for (Json& answer : row.answers) answer.erase(answer.begin(), answer.begin() + end);
}

/// Finds the prompt of one whole conversation. SFT's answer is the last turn that has a weight. Feedback is
/// on all that the assistant did since the user last spoke.
void find_last_answer(Row& row, Needs needs) {
  Json& messages = row.answers[0];
  size_t end = messages.size();
  if (needs == Needs::prompt_only) {
    while (end > 0 && has_role(messages[end - 1], "assistant")) --end;
    move_messages_to_prompt(row, end);
    return;
  }
  while (end > 0 && weight_of(messages[end - 1]) == 0) --end;
  if (end < messages.size()) {
    if (end > 0) row.findings.notes.insert(Note::later_turns);
    messages.erase(messages.begin() + static_cast<ptrdiff_t>(end == 0 ? messages.size() : end),
                   messages.end());
  }
  size_t begin = end == 0 ? messages.size() : end - 1;
  const auto last_question = std::find_if(messages.rbegin(), messages.rend(), is_user_turn);
  if (end > 0 && needs != Needs::best_answer && last_question != messages.rend())
    begin = messages.rend() - last_question;
  move_messages_to_prompt(row, begin);
}

/// Moves the leading messages that all conversations share to the prompt. Each keeps its last message.
void find_common_messages(Row& row) {
  const auto all_share = [&](size_t index) {
    return std::ranges::all_of(row.answers, [&](const Json& answer) {
      return index + 1 < answer.size() && same_message(answer[index], row.answers[0][index]);
    });
  };
  size_t count = 0;
  while (all_share(count)) ++count;
  move_messages_to_prompt(row, count);
}

/// Treats an assistant's turn that ends the prompt as each answer's prefill, unless it equals an answer.
void take_prefill(Row& row) {
  if (row.prompt.size() < 2 || !has_role(row.prompt.back(), "assistant") || row.prompt.back().size() > 2)
    return;
  const std::string start = content_of(row.prompt.back());
  const auto continues = [](const Json& answer) { return has_role(answer[0], "assistant"); };
  if (!std::ranges::all_of(row.answers, continues)) return;
  row.prompt.erase(row.prompt.size() - 1);
  if (std::ranges::any_of(row.answers, [&](const Json& answer) { return content_of(answer[0]) == start; }))
    return;
  row.prefill = start;
  for (Json& answer : row.answers) answer[0]["content"] = start + content_of(answer[0]);
}

}  // namespace

void normalize_conversation(Row& row, Needs needs) {
  row.form = Row::Form::messages;
  for (Json& answer : row.answers) {
    if (answer.is_string()) answer = Json::array({make_message("assistant", answer)});
    if (answer.empty())
      throw InputError("an answer is an empty list; it needs a message, whose content may be \"\"");
  }
  // UltraFeedback has a prompt column beside whole conversations, which hold the prompt again.
  const bool whole = !row.answers.empty() && std::ranges::all_of(row.answers, [](const Json& answer) {
    return !has_role(answer[0], "assistant") && std::ranges::any_of(answer, is_user_turn);
  });
  if (whole && row.prompt.size() > 1 && has_role(row.prompt[0], "system") &&
      same_message(row.prompt[1], row.answers[0][0])) {
    for (Json& answer : row.answers) answer.insert(answer.begin(), row.prompt[0]);
  }
  const bool implicit = row.prompt.is_null() ||
                        (whole && (row.prompt.is_string() ||
                                   (!row.prompt.empty() && same_message(row.prompt[0], row.answers[0][0]))));
  row.kind.notation = implicit ? Notation::whole_conversations : Notation::messages;
  if (row.prompt.is_string()) row.prompt = Json::array({make_message("user", row.prompt)});
  if (!implicit) {
    take_prefill(row);
  } else if (row.answers.size() == 1) {
    find_last_answer(row, needs);
  } else {
    find_common_messages(row);
  }
}

void normalize_text_row(Row& row, Needs needs, bool as_chat) {
  row.kind.notation = Notation::text;
  if (!row.answers.empty()) {
    // A transcript holds its own prompt, whatever part of it stands in a column.
    const std::string& first = text_of(row.answers[0]);
    const bool is_whole = first.starts_with(kHumanTurn) && first.find(kAssistantTurn) != std::string::npos;
    if (row.prompt.is_null() || (is_whole && !text_of(row.prompt).ends_with(kAssistantTurn))) {
      find_text_prompt(row);
    } else {
      drop_repeated_prompt(row, as_chat);
    }
  }
  if (!as_chat) return;
  if (row.kind.is(Notation::whole_texts))
    throw InputError(
        "data.as_chat needs a prompt column or a Human/Assistant transcript; name the prompt in "
        "data.columns");
  const Notation written = row.kind.notation;
  if (const std::string prompt = row.prompt; is_transcript(prompt)) {
    if (row.answers.empty()) row.answers.emplace_back("");
    for (Json& answer : row.answers) answer = parse_transcript(prompt + text_of(answer));
    row.prompt = nullptr;
  }
  normalize_conversation(row, needs);
  row.kind.notation = written;
  row.kind.as_chat = true;
}

void prepend_context(Row& row, const std::string& system, const Json& history) {
  const bool has_system = !row.prompt.empty() && has_role(row.prompt[0], "system");
  row.prompt.insert(row.prompt.begin() + (has_system ? 1 : 0), history.begin(), history.end());
  if (system.empty()) return;
  if (row.prompt.empty() || !has_role(row.prompt[0], "system")) {
    row.prompt.insert(row.prompt.begin(), make_message("system", system));
  } else if (content_of(row.prompt[0]) != system) {
    throw InputError("the system column and the first message give different system prompts; keep one");
  }
}

bool score_all_turns(Row& row) {
  const auto first =
      std::find_if(std::find_if(row.prompt.begin(), row.prompt.end(), is_user_turn), row.prompt.end(),
                   [](const Json& message) { return weight_of(message) > 0; });
  if (first == row.prompt.end()) return false;
  Json& answer = row.answers.at(0);
  answer.insert(answer.begin(), first, row.prompt.end());
  row.prompt.erase(first, row.prompt.end());
  row.prefill.clear();
  return true;
}

}  // namespace prefopt
