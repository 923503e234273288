#pragma once

#include "data/dataset.h"

// Prompts with no answers, for decoding.
namespace prefopt {

enum class PromptForm : uint8_t { text, transcript, chat };

/// A user's words in that form. `system` needs a chat.
Row make_prompt(const std::string& text, PromptForm form, const std::optional<std::string>& system = {});

/// The form of most of a run's rows. It tells nothing of private ones.
PromptForm prompt_form(const Config& config, const Dataset& data, const Tokenizer& tokenizer);

/// A prompt for each line that is not blank or, if the name is a data file's, for each row. `system` goes to
/// those that have none.
std::vector<Row> read_prompts(const std::string& name, PromptForm form,
                              const std::optional<std::string>& system);

/// The user's last words in it, for people.
std::string last_words(const Row& prompt);

}  // namespace prefopt
