#include "saved/gguf/modelfile.h"

#include "base/console/progress.h"
#include "base/text/unicode.h"
#include "saved/gguf/go_template.h"
#include "saved/gguf/sample_chat.h"

namespace prefopt::gguf {
namespace {

/// Whether `text` can stand in quotes in a Modelfile, which has no escapes.
bool can_be_quoted(const std::string& text) {
  return !text.empty() && printable(text) == text && text.find_first_of("\"\n") == std::string::npos;
}

/// Ollama gives Gemma 4 one of its own renderers, whatever the template. These lines pick the nearest.
std::string gemma4_lines(const Tokenizer& tokenizer) {
  const std::string chat = sample_chat(tokenizer, 1, false, {{"enable_thinking", false}});
  if (chat.find("<|turn>user") == std::string::npos)
    warn(
        "Ollama always prompts Gemma 4 with Google's template, and this model has another; serve it with "
        "llama.cpp");
  return fmt::format("RENDERER gemma4-{}\nPARSER gemma4{}\n",
                     chat.ends_with("<channel|>") ? "large" : "small",
                     has_thinking_off(tokenizer) ? "-no-thinking" : "");
}

}  // namespace

std::string modelfile_heading(const std::string& file_name) {
  if (!can_be_quoted(file_name))
    throw InputError("a Modelfile cannot name \"{}\"; choose a name without quotes or control characters",
                     excerpt(file_name));
  return fmt::format("# Written by prefopt, for `ollama create`.\nFROM \"./{}\"\n", file_name);
}

std::string modelfile(const std::string& file_name, const Tokenizer& tokenizer, TokenSpan stops,
                      const Json& generation, std::string_view architecture) {
  std::string text = modelfile_heading(file_name);
  for (const Token stop : stops) {
    if (const std::string word = tokenizer.decode(Tokens{stop}); can_be_quoted(word))
      text += fmt::format("PARAMETER stop \"{}\"\n", word);
  }
  // Ollama's default penalty is 1.1, which would change the answers from those that were evaluated.
  text += fmt::format("PARAMETER repeat_penalty {}\n", member_or(generation, "repetition_penalty", 1.0));
  for (const char* key : {"temperature", "top_k", "top_p", "min_p"}) {
    if (const Json& value = member(generation, key);
        value.is_number() && member(generation, "do_sample") == true)
      text += fmt::format("PARAMETER {} {}\n", key, value.get<double>());
  }
  if (architecture == "gemma4") return text + gemma4_lines(tokenizer);
  if (const auto form = go_template(tokenizer)) {
    if (form->lacks_tools)
      notice("Ollama takes this model's tools only from version 0.30 on, which reads its own template");
    if (!form->parser.empty()) text += fmt::format("PARSER {}\n", form->parser);
    return text + fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", form->text);
  }
  warn(
      "the chat template has no form that prefopt can write for Ollama, which will guess one; add a TEMPLATE "
      "to the Modelfile");
  return text;
}

}  // namespace prefopt::gguf
