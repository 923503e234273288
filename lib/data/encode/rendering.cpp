#include "data/encode/rendering.h"

#include <algorithm>

#include "base/crypto/hash.h"
#include "base/text/unicode.h"
#include "data/encode/render_check.h"
#include "data/rows/messages.h"

namespace prefopt {
namespace {

/// The limit on a row's rendered text. Each scored turn repeats its history, so the work is quadratic.
constexpr size_t kMostRenderedBytes = size_t{128} << 20;

/// One way of passing messages to a template. A row is rendered in the first dialect that loses nothing.
struct Dialect {
  bool null_content = false;     ///< a turn of tool calls alone has a null content, and not an empty one
  bool text_arguments = false;   ///< a call's arguments are serialised
  bool hides_reasoning = false;  ///< a scored turn's </think> is masked, so the template cannot strip it
};

/// A string of digits that does not occur in `render`, for marking a position.
std::string marker_for(const std::string& render) {
  return std::to_string(fingerprint(std::as_bytes(std::span(render))));
}

class Renderer {
 public:
  Renderer(const ChatTemplate& chat, const Row& row, const Rendering& rendering, Dialect dialect, bool checks)
      : chat_(chat), row_(row), rendering_(rendering), dialect_(dialect), checks_(checks) {}

  RenderedRow render_row() {
    for (const auto& entry : row_.variables.items()) {
      if (entry.key() != "tools" && !chat_.mentions(entry.key()))
        findings.ignore("chat_template_kwargs." + excerpt(entry.key()), Hint::none);
    }
    Json prompt = Json::array();
    for (const Json& message : row_.prompt) prompt.push_back(adapted(message));
    const std::string context = context_of(prompt);
    RenderedRow rendered{row_.prefill.empty() || rendering_.is_whole
                             ? context
                             : with_start_of_turn(prompt, context, row_.prefill),
                         {}};
    for (const Json& answer : row_.answers) {
      std::vector<RenderedTurn>& turns = rendered.answers.emplace_back();
      Json history = prompt;
      for (const Json& message : answer) {
        const bool opens = history.size() == prompt.size();
        if (weight_of(message) > 0 && !rendering_.is_whole) {
          const std::string own_context = opens ? context : context_of(history);
          turns.push_back({opens ? rendered.prompt : own_context,
                           row_.unfinished.contains(content_of(message))
                               ? with_start_of_turn(history, own_context, content_of(message))
                               : with_turn(history, own_context, adapted(message)),
                           weight_of(message), opens});
        }
        history.push_back(adapted(message));
      }
      if (rendering_.is_whole) turns.push_back({context, finished(history, 0, history.size() - 1), 1, true});
    }
    return rendered;
  }

  RowFindings findings;

 private:
  /// gpt-oss's template would print reasoning within the content as a part of the reply.
  void move_reasoning_to_its_channel(Json& message) const {
    if (!chat_.mentions("analysis") || !chat_.reads_key("thinking") || !has_role(message, "assistant"))
      return;
    const std::string content = content_of(message);
    const auto [reasoning, reply] = split_reasoning(content, false);
    if (!reasoning.empty()) message.emplace("thinking", reasoning);
    if (!reply.empty() || !reasoning.empty()) message["content"] = reply;
  }

  /// Converts a message to the roles and keys that this template knows.
  Json adapted(Json message) {
    for (const auto& [special, usual] :
         {std::pair{"developer", "system"}, {"environment", "tool"}, {"ipython", "tool"}}) {
      if (has_role(message, special) && !chat_.mentions(special)) message["role"] = usual;
    }
    move_reasoning_to_its_channel(message);
    const auto* known =
        std::ranges::find_if(kReasoningKeys, [&](const char* key) { return chat_.reads_key(key); });
    for (const char* key : kReasoningKeys) {
      if (!message.contains(key) || chat_.reads_key(key) || known == kReasoningKeys.end() ||
          message.contains(*known))
        continue;
      message[*known] = Json(message[key]);
      message.erase(key);
    }
    for (const auto& entry : message.items()) {
      const std::string& key = entry.key();
      const bool is_checked = key == "role" || key == "content" || key == "weight" || key == "tool_calls" ||
                              key == "function_calls" || std::ranges::count(kReasoningKeys, key) > 0;
      if (!is_checked && !chat_.mentions(key))
        findings.ignore("messages." + excerpt(key), key == "functions" ? Hint::unprinted : hint_of(key));
    }
    const bool calls = message.contains("tool_calls") || message.contains("function_calls");
    if (calls && dialect_.null_content && content_of(message).empty()) message["content"] = nullptr;
    if (!dialect_.text_arguments || !message.contains("tool_calls")) return message;
    for (Json& call : message["tool_calls"]) {
      if (Json& arguments = call["function"]["arguments"]; !arguments.is_string())
        arguments = ChatTemplate::to_json(arguments);
    }
    return message;
  }

  std::string render(const Json& messages, bool for_generation, const Json& variables) {
    std::string text = chat_.render(messages, for_generation, variables);
    rendered_bytes_ += text.size();
    if (rendered_bytes_ > kMostRenderedBytes)
      throw LimitExceeded("rendering each of its turns takes more than the limit of {} MiB; split the row",
                          kMostRenderedBytes >> 20);
    return text;
  }

  /// Renders messages that end in a scored turn.
  std::string render_finished(Json messages, const Json& variables) {
    Json& content = messages.back()["content"];
    if (!dialect_.hides_reasoning || !content.is_string()) return render(messages, false, variables);
    const std::string marker = marker_for(content);
    content = replace_all(content.get_ref<const std::string&>(), kEndOfReasoning, marker);
    return replace_all(render(messages, false, variables), marker, kEndOfReasoning);
  }

  std::string context_of(const Json& history) {
    std::string text = render(history, true, row_.variables);
    const auto for_generation = [&](const Json& messages, const Json& variables) {
      return render(messages, true, variables);
    };
    if (checks_) check_render(for_generation, history, row_.variables, 0, history.size(), findings);
    return text;
  }

  /// Renders and checks messages that end in a scored turn. A turn that ends in the EOS itself gets only one.
  std::string finished(Json messages, size_t first_checked, size_t first_answer) {
    std::string text = render_finished(messages, row_.variables);
    const std::string& eos = rendering_.eos;
    if (Json& content = messages.back()["content"];
        content.is_string() && !eos.empty() &&
        trim_end(content.get_ref<const std::string&>()).ends_with(eos)) {
      std::string_view bare = content.get_ref<const std::string&>();
      while (trim_end(bare).ends_with(eos)) bare = bare.substr(0, trim_end(bare).size() - eos.size());
      Json shorter = messages;
      shorter.back()["content"] = bare;
      if (std::string other = render_finished(shorter, row_.variables); trim_end(other).ends_with(eos))
        text = std::move(other);
    }
    if (checks_)
      check_render(std::bind_front(&Renderer::render_finished, this), std::move(messages), row_.variables,
                   first_checked, first_answer, findings);
    return text;
  }

  /// Finds where a message's content ends in `text`, the rendered `messages`, by rendering with a marker.
  size_t end_of(size_t index, const std::string& text, Json messages, bool for_generation) {
    const std::string marker = marker_for(text);
    messages[index]["content"] = content_of(messages[index]) + marker;
    const std::string again =
        for_generation ? render(messages, true, row_.variables) : render_finished(messages, row_.variables);
    const size_t at = again.rfind(marker);
    if (at == std::string::npos) {
      throw DroppedByTemplate(
          "the chat template drops the text of message {}, whose role is {}; check the roles, or name "
          "another template in model.chat_template",
          index + 1, excerpt(dump_json(messages[index]["role"])));
    }
    // The text before the marker matches `text`, except for white space that a template trims.
    return text.ends_with(again.substr(at + marker.size()))
               ? text.size() - (again.size() - at - marker.size())
               : std::ranges::mismatch(text, again).in1 - text.begin();
  }

  std::string with_turn(const Json& history, const std::string& context, Json turn) {
    // A generation prompt may open the reasoning, so that an answer has only the closing tag.
    constexpr std::string_view kOpener = "<think>";
    if (Json& content = turn["content"]; content.is_string() && trim_end(context).ends_with(kOpener)) {
      const std::string text = content;
      if (text.find(kEndOfReasoning) != std::string::npos && text.find(kOpener) == std::string::npos)
        content = context.substr(context.rfind(kOpener)) + text;
    }
    Json messages = history;
    messages.push_back(std::move(turn));
    std::string whole = finished(messages, history.size(), history.size());
    const auto last = std::find_if(history.rbegin(), history.rend(),
                                   [](const Json& message) { return message["content"].is_string(); });
    if (whole.starts_with(context) || last == history.rend()) return whole;
    // Some templates render the history differently once an answer follows: Mistral's prints the system
    // message only when the user's turn is last. The common prefix would end early, and the user's text would
    // be scored. So only what follows the history's last text is taken from the answer's render.
    const size_t index = history.rend() - last - 1;
    const size_t begin = end_of(index, render_finished(messages, row_.variables), messages, false);
    return context.substr(0, end_of(index, context, history, true)) + whole.substr(begin);
  }

  /// Renders the prompt and the start of the assistant's turn, without the turn's ending.
  std::string with_start_of_turn(const Json& prompt, const std::string& context, const std::string& start) {
    const std::string marker = marker_for(context);
    const std::string whole = with_turn(prompt, context, make_message("assistant", start + marker));
    return whole.substr(0, whole.rfind(marker));
  }

  const ChatTemplate& chat_;
  const Row& row_;
  const Rendering& rendering_;
  Dialect dialect_;
  bool checks_;
  size_t rendered_bytes_ = 0;
};

std::vector<Dialect> dialects_for(const Row& row) {
  bool calls = false;
  bool reasons = false;
  const auto look_at = [&](const Json& messages) {
    for (const Json& message : messages) {
      calls |= message.contains("tool_calls") || message.contains("function_calls");
      reasons |= content_of(message).find(kEndOfReasoning) != std::string::npos;
    }
  };
  look_at(row.prompt);
  std::ranges::for_each(row.answers, look_at);
  std::vector<Dialect> dialects;
  for (int hides = 0; hides <= (reasons ? 1 : 0); ++hides) {
    for (int form = 0; form < (calls ? 4 : 1); ++form)
      dialects.push_back({form % 2 == 1, form / 2 == 1, hides == 1});
  }
  return dialects;
}

}  // namespace

RenderedRow render_row(const ChatTemplate& chat, const Row& row, const Rendering& rendering,
                       RowFindings& findings) {
  const auto attempt = [&](Dialect dialect, bool checks) {
    Renderer renderer(chat, row, rendering, dialect, checks);
    RenderedRow rendered = renderer.render_row();
    findings.add(renderer.findings);
    findings.notes.merge(renderer.findings.notes);
    return rendered;
  };
  std::string first_error;
  const std::vector<Dialect> dialects = dialects_for(row);
  for (const Dialect& dialect : dialects) {
    try {
      return attempt(dialect, true);
    } catch (const InputError& error) {
      if (!first_error.empty()) continue;
      first_error = error.what();
      if (dialects.back().text_arguments && dynamic_cast<const DroppedByTemplate*>(&error) == nullptr)
        first_error +=
            "; the row has tool calls, so if this template takes none, name another in model.chat_template";
      // Another dialect would only take as long.
      if (dynamic_cast<const LimitExceeded*>(&error) != nullptr) break;
    }
  }
  if (!rendering.lets_template_drop) throw InputError("{}", first_error);
  findings.notes.insert(Note::unprinted);
  return attempt({}, false);
}

}  // namespace prefopt
