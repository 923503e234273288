#pragma once

#include "data/dataset/dataset.h"
#include "data/rows/prompt_row.h"

// Prompts with no answers, for decoding.
namespace prefopt {

enum class PromptForm : uint8_t { text, transcript, chat };

/// A prompt row that holds `text` in the given form. `system` needs PromptForm::chat.
Row make_prompt(const std::string& text, PromptForm form, const std::optional<std::string>& system = {});

/// The prompt form of most of a run's rows. Private rows are not consulted.
PromptForm prompt_form(const DataConfig& stated, const Dataset& data, const Tokenizer& tokenizer);

/// Converts a conversation to the given form. Plain text can hold only one question.
Row in_form(const PromptRow& prompt, PromptForm form);

/// Reads a prompt from each non-blank line or, for a data file, from each row. `system` is the default system
/// message. `data` supplies only the names of the columns.
std::vector<PromptRow> read_prompts(const std::string& name, PromptForm form,
                                    const std::optional<std::string>& system, const DataConfig& data);

}  // namespace prefopt
