#include "run/inputs/teacher_checks.h"

#include "base/error.h"
#include "base/os/text_file.h"
#include "base/quantities.h"
#include "base/text/unicode.h"
#include "data/dataset/prompts.h"

namespace prefopt {

namespace {

/// Calls `visit` with each row's prompt, the length of its longest text, and a function that names the row.
void for_each_prompt(const Dataset& data, const auto& visit) {
  for (const auto& [key, examples, prompts] : {std::tuple("data.train", &data.train, &data.prompts),
                                               {"data.eval", &data.eval, &data.eval_prompts}}) {
    const char* source = data.eval_report ? key : "data.train";
    const auto name = [&](int64_t row) {
      return data.hides_data ? fmt::format("a row of {}", source) : fmt::format("row {} of {}", row, source);
    };
    for (const Example& example : *examples)
      visit(example.prompt, example.longest_text(), [&] { return name(example.row); });
    for (const OnlinePrompt& prompt : *prompts)
      visit(prompt.tokens, std::ssize(prompt.tokens) + prompt.max_tokens, [&] { return name(prompt.row); });
  }
}

/// The token with which a model ends an answer.
std::optional<Token> ending_of(const Tokenizer& tokenizer, const ModelSpec& spec) {
  const std::optional<Token> of_turn = tokenizer.end_of_turn();
  return of_turn ? of_turn : tokenizer.eos() ? tokenizer.eos() : spec.eos;
}

void require_tokens_of_student(const Inputs& inputs, const ModelFolder& teacher, const Tokenizer& theirs) {
  const Tokenizer& ours = inputs.tokenizer;
  const int64_t own_ids = inputs.model.spec.vocabulary, its_ids = teacher.spec.vocabulary;
  // Either model may pad its vocabulary with ids that stand for no text.
  for (Token id = 0; id < std::max(own_ids, its_ids); ++id) {
    const std::string own = id < own_ids ? ours.decode({&id, 1}) : "",
                      its = id < its_ids ? theirs.decode({&id, 1}) : "";
    if (own == its) continue;
    const auto quoted = [](const std::string& text) {
      return text.empty() ? "nothing" : fmt::format("\"{}\"", excerpt(text));
    };
    throw InputError(
        "{} has other tokens than the student: id {} is {} there, and {} here; name a teacher with the "
        "student's tokenizer",
        teacher.source.name(), id, quoted(its), quoted(own));
  }
  const auto own = ending_of(ours, inputs.model.spec), its = ending_of(theirs, teacher.spec);
  if (!own || !its || own == its) return;
  throw InputError(
      "{} ends an answer with {}, and the student with {}, so the student would learn never to stop; distil "
      "into a model "
      "that ends as the teacher does, or give it the teacher's template with model.tokenizer={}",
      teacher.source.name(), excerpt(theirs.decode({&*its, 1})), excerpt(ours.decode({&*own, 1})),
      teacher.source.name());
}

}  // namespace

TeacherPrompt read_teacher_prompt(const Config& config, const Inputs& inputs) {
  constexpr size_t kMostBytes = size_t{4} << 20;
  const std::string system(
      trim_end(read_text(expand_home(config.model.teacher_system.value_or("")), kMostBytes)));
  if (system.empty()) throw InputError("the file is empty; write the system prompt into it");
  if (prompt_form(config.data, inputs.data, inputs.tokenizer) != PromptForm::chat)
    throw InputError(
        "a system prompt needs rows that go through a chat template; set data.as_chat=true, and for a model "
        "without one model.chat_template");
  TeacherPrompt prompt(system, inputs.encoder, {config.data.special_tokens});
  for_each_prompt(inputs.data, [&](TokenSpan tokens, int64_t /*length*/, const auto& name) {
    if (prompt.applies_to(tokens)) return;
    throw InputError(
        "{} has a system prompt or tools of its own, or another form than the other rows; remove that, or "
        "move it into the user's message",
        name());
  });
  return prompt;
}

int64_t room_of_teacher(const Inputs& inputs) {
  return inputs.teacher().spec.max_positions - std::ssize(inputs.teacher_prompt.start());
}

void check_teacher(const Inputs& inputs) {
  const ModelFolder& teacher = inputs.teacher();
  if (inputs.reference && !has_tokenizer(teacher.source))
    throw InputError("{} has no tokenizer, so its tokens cannot be checked; copy its tokenizer's files there",
                     teacher.source.name());
  if (inputs.reference) require_tokens_of_student(inputs, teacher, Tokenizer(teacher.source));
  const int64_t room = room_of_teacher(inputs);
  if (room < 2)
    throw InputError("its context of {} is too short for model.teacher_system; shorten that",
                     counted(teacher.spec.max_positions, "token"));
  for_each_prompt(inputs.data, [&](TokenSpan /*tokens*/, int64_t length, const auto& name) {
    // Whether a private run is refused must not depend on its rows' lengths.
    if (const bool hides = inputs.data.hides_data; (hides ? inputs.data.max_length : length) > room)
      throw InputError("{} is too long for the teacher's context; set data.max_length={}",
                       hides ? "data.max_length" : name(), room);
  });
}

}  // namespace prefopt
