#include "commands/generate.h"

#include <unistd.h>

#include <set>

#include "base/console/progress.h"
#include "base/console/terminal.h"
#include "base/text/unicode.h"
#include "model/device/gpu.h"

namespace prefopt {
namespace {

Json describe_answer(const PromptedModel& prompted, size_t prompt, const Generation& answer, double seconds) {
  return {{"model", prompted.name},
          {"text", answer.text},
          {"token_ids", answer.tokens},
          {"prompt_ids", prompted.prompts[prompt]},
          {"finish_reason", answer.has_stopped ? "stop" : "length"},
          {"seconds", seconds}};
}

/// Prints the answers in order, as text or JSON. A single model's text is streamed.
class Printer {
 public:
  Printer(const GenerateRequest& request, std::span<const PromptRow> prompts, std::ostream& out)
      : request_(request), prompts_(prompts), out_(out) {}

  [[nodiscard]] bool streams() const { return !request_.json && !request_.compare; }
  void add_text(int64_t number, std::string_view text) {
    pending_[number].text += text;
    flush();
  }
  /// Ends an answer. With two models, `answer` has the second model's under "compare".
  void finish(int64_t number, Json answer) {
    pending_[number].answer = std::move(answer);
    flush();
  }

 private:
  struct PendingAnswer {
    std::string text;  ///< the text that has not been shown yet
    Json answer;       ///< null until the answer has ended
    bool has_heading = false;
  };

  void send(std::string_view text) const {
    if (!(out_ << text << std::flush)) throw OutputClosed();
  }

  void flush() {
    for (; pending_.contains(next_); pending_.erase(next_++)) {
      auto& [text, answer, has_heading] = pending_[next_];
      if (!std::exchange(has_heading, true)) send_heading();
      const size_t whole = text.size() - (answer.is_null() ? unfinished_bytes(text) : 0);
      send(printable(std::string_view(text).substr(0, whole)));
      text.erase(0, whole);
      if (answer.is_null()) return;
      send_ending(answer);
    }
  }

  void send_heading() const {
    const int64_t samples = request_.samples;
    if (request_.json || (prompts_.size() == 1 && samples == 1 && !request_.compare)) return;
    send(fmt::format("{}> {}{}\n", next_ > 0 ? "\n" : "",
                     printable(prompts_[next_ / samples].last_message_text()),
                     samples > 1 ? fmt::format(" (sample {})", next_ % samples) : ""));
  }

  void send_ending(const Json& answer) const {
    const Json& other = member(answer, "compare");
    if (request_.json) {
      Json line{{"prompt", prompts_[next_ / request_.samples].last_message_text()},
                {"sample", next_ % request_.samples}};
      line.update(answer);
      send(dump_json(line) + "\n");
    } else if (other.is_null()) {
      send("\n");
      if (answer["finish_reason"] == "length")
        notice(fmt::format("cut off at --max-tokens {}", request_.max_tokens));
    } else {
      const int64_t width = std::clamp<int64_t>((terminal_columns(STDOUT_FILENO, 120) - 4) / 2, 12, 80);
      const auto text_of = [](const Json& each) {
        return Generation{{}, each["text"], each["finish_reason"] == "stop"}.marked_text();
      };
      const std::string rule(width, '-');
      send(side_by_side(answer["model"].get<std::string>(), other["model"].get<std::string>(), width) +
           side_by_side(rule, rule, width) + side_by_side(text_of(answer), text_of(other), width));
    }
  }

  const GenerateRequest& request_;
  std::span<const PromptRow> prompts_;
  std::ostream& out_;
  std::map<int64_t, PendingAnswer> pending_;
  int64_t next_ = 0;
};

}  // namespace

void generate(const GenerateRequest& request, std::ostream& out) {
  const std::vector<PromptRow> prompts =
      request.read(std::array{request.model, request.compare.value_or(request.model)});
  const PromptedModel first(request.model, request, prompts);
  std::optional<PromptedModel> second;
  if (request.compare) second.emplace(*request.compare, request, prompts);
  const ops::Backend backend = request.start_backend(first.saved, second ? second->saved : first.saved);
  const SavedWeights first_weights(first.saved);
  Printer printer(request, prompts, out);

  if (!second) {
    Generator::Listener listener{[&](int64_t number, const Generation& answer, double seconds) {
      printer.finish(number, describe_answer(first, number / request.samples, answer, seconds));
    }};
    if (printer.streams())
      listener.on_token = [&, begun = std::set<int64_t>()](int64_t number, Token id) mutable {
        const bool starts_turn = begun.insert(number).second && first.are_chats[number / request.samples];
        printer.add_text(
            number, starts_turn ? first.tokenizer.decode_turn({&id, 1}) : first.tokenizer.decode({&id, 1}));
      };
    first.answer(first_weights.load(backend), request, listener);
    return;
  }
  const SavedWeights second_weights(second->saved);
  std::map<int64_t, Json> answers;
  {
    Progress progress("decoding with " + first.name, std::ssize(prompts) * request.samples);
    first.answer(first_weights.load(backend), request,
                 {[&](int64_t number, const Generation& answer, double seconds) {
                   answers[number] = describe_answer(first, number / request.samples, answer, seconds);
                   progress.advance_to(std::ssize(answers));
                 }});
  }
  gpu::release_cache();
  second->answer(
      second_weights.load(backend), request, {[&](int64_t number, const Generation& answer, double seconds) {
        answers[number]["compare"] = describe_answer(*second, number / request.samples, answer, seconds);
        printer.finish(number, std::move(answers[number]));
      }});
}

}  // namespace prefopt
