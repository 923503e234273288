#include "commands/generate.h"

#include <unistd.h>

#include "base/progress.h"
#include "base/terminal.h"
#include "base/unicode.h"
#include "commands/saved_model.h"
#include "data/prompts.h"
#include "device/gpu.h"
#include "infer/generation.h"

namespace prefopt {
namespace {

std::vector<Row> prompts_of(const GenerateRequest& request) {
  const PromptForm form = request.raw ? PromptForm::text : PromptForm::chat;
  std::vector<Row> prompts;
  for (const std::string& text : request.prompts) prompts.push_back(make_prompt(text, form, request.system));
  if (request.prompts_file)
    std::ranges::move(read_prompts(*request.prompts_file, form, request.system), std::back_inserter(prompts));
  if (prompts.empty()) throw InputError("there is nothing to answer; add --prompt TEXT or --prompts FILE");
  return prompts;
}

/// A model with the prompts in its own tokens, checked but not loaded.
struct PromptedModel {
  PromptedModel(const std::string& its_name, const GenerateRequest& request, const std::vector<Row>& rows)
      : name(its_name), saved(its_name, request.base), tokenizer(saved.tokenizer_source()) {
    saved.model.require_language_model();
    if (!request.raw && !tokenizer.has_chat_template())
      throw InputError("{} has no chat template; add --raw to have it continue plain text", name);
    const ModelSpec& spec = saved.model.spec;
    const Encoder encoder(tokenizer, spec.vocabulary);
    for (const Row& row : rows) {
      at_place(fmt::format("prompt {}", prompts.size() + 1), [&] {
        const int64_t length = std::ssize(prompts.emplace_back(encoder.encode_prompt(row)));
        if (length > spec.max_positions)
          throw InputError("it has {} tokens, and {} was made for {}; shorten it", length, name,
                           spec.max_positions);
      });
    }
    // A tuned model's own files list the tokens that its answers ended in; an adapter has only its tokenizer.
    const bool lacks_eos = saved.model.stop_tokens().empty() || saved.has_own_tokenizer();
    stop_tokens = saved.model.stop_tokens(lacks_eos ? tokenizer.answer_endings() : Tokens());
    if (const Json penalty = member(saved.model.generation_config(), "repetition_penalty");
        penalty.is_number() && penalty != 1)
      notice(
          fmt::format("{} suggests a repetition penalty of {}, which is not applied", name, penalty.dump()));
  }

  std::string name;
  SavedModel saved;
  Tokenizer tokenizer;
  std::vector<Tokens> prompts;
  Tokens stop_tokens;
};

/// Callbacks that follow each answer as it is generated.
struct Listener {
  std::function<void(size_t)> on_prompt = [](size_t) {};
  std::function<void(std::string_view)> on_text{};
  std::function<void(size_t, const Json&)> on_answer;
};

void answer_all(const PromptedModel& speaker, const SavedWeights& weights, const GenerateRequest& request,
                const ops::Backend& backend, const Listener& listener) {
  if (backend.on_gpu()) gpu::release_cache();
  const SavedModel& saved = speaker.saved;
  const LoadedModel frozen = weights.load(backend);
  for (size_t index = 0; index < speaker.prompts.size(); ++index) {
    const Tokens& prompt = speaker.prompts[index];
    listener.on_prompt(index);
    const Stopwatch stopwatch;
    // The prompt's length picks longrope's factors.
    const Decoder decoder = frozen.decoder_as(parse_model_spec(saved.model.config, std::ssize(prompt)));
    const Generation made = Generator{decoder, speaker.tokenizer, speaker.stop_tokens, request.max_tokens,
                                      request.sampling}(prompt, index, listener.on_text);
    listener.on_answer(index, {{"model", speaker.name},
                               {"text", made.text},
                               {"token_ids", made.tokens},
                               {"prompt_ids", prompt},
                               {"finish_reason", made.has_stopped ? "stop" : "length"},
                               {"seconds", stopwatch.seconds()}});
  }
}

/// Writes the answers for people or as JSON.
struct Printer {
  void send(std::string_view text) const {
    if (!(out << text << std::flush)) throw OutputClosed();
  }

  void heading(size_t index) const {
    if (request.json || (prompts.size() == 1 && !request.compare)) return;
    send(fmt::format("{}> {}\n", index > 0 ? "\n" : "", printable(last_words(prompts[index]))));
  }

  /// Prints the rest of an answer. With two models, `answer` has the second's under "compare".
  void finish(size_t index, const Json& answer) const {
    const Json& other = member(answer, "compare");
    if (request.json) {
      Json line{{"prompt", last_words(prompts[index])}};
      line.update(answer);
      send(dump_json(line) + "\n");
    } else if (other.is_null()) {
      send("\n");
      if (answer["finish_reason"] == "length")
        notice(fmt::format("cut off at --max-tokens {}", request.max_tokens));
    } else {
      const int64_t width = std::clamp<int64_t>((terminal_columns(STDOUT_FILENO, 120) - 4) / 2, 12, 80);
      const auto text_of = [](const Json& each) {
        return each["text"].get<std::string>() + (each["finish_reason"] == "length" ? " […]" : "");
      };
      const std::string rule(width, '-');
      heading(index);
      send(side_by_side(answer["model"].get<std::string>(), other["model"].get<std::string>(), width) +
           side_by_side(rule, rule, width) + side_by_side(text_of(answer), text_of(other), width));
    }
  }

  const GenerateRequest& request;
  const std::vector<Row>& prompts;
  std::ostream& out;
};

}  // namespace

void generate(const GenerateRequest& request, std::ostream& out) {
  if (request.sampling.temperature == 0 && request.sampling.top_p < 1)
    throw InputError("--top-p has no effect on greedy decoding; remove it, or add --temperature");
  const std::vector<Row> prompts = prompts_of(request);
  const PromptedModel first(request.model, request, prompts);
  std::optional<PromptedModel> second;
  if (request.compare) second.emplace(*request.compare, request, prompts);
  if (request.base && !first.saved.adapter && !(second && second->saved.adapter))
    throw InputError("--base has no effect without an adapter; remove it");
  const ops::Backend backend = ops::start_alone(request.hardware);
  const SavedWeights first_weights(first.saved);
  const Printer printer{request, prompts, out};

  if (!second) {
    Listener listener{.on_prompt = [&](size_t index) { printer.heading(index); },
                      .on_answer = [&](size_t index, const Json& answer) { printer.finish(index, answer); }};
    if (!request.json) listener.on_text = [&](std::string_view text) { printer.send(printable(text)); };
    answer_all(first, first_weights, request, backend, listener);
    return;
  }
  const SavedWeights second_weights(second->saved);
  std::vector<Json> answers;
  {
    Progress progress("decoding with " + first.name, std::ssize(prompts));
    answer_all(first, first_weights, request, backend, {.on_answer = [&](size_t, const Json& answer) {
                 answers.push_back(answer);
                 progress.advance_to(std::ssize(answers));
               }});
  }
  answer_all(*second, second_weights, request, backend, {.on_answer = [&](size_t index, const Json& answer) {
    answers[index]["compare"] = answer;
    printer.finish(index, answers[index]);
  }});
}

}  // namespace prefopt
