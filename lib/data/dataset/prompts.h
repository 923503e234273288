#pragma once

#include "data/dataset/dataset.h"
#include "data/readers/records.h"
#include "data/rows/prompt_row.h"

// Prompts with no answers, for decoding.
namespace prefopt {

enum class PromptForm : uint8_t { text, transcript, chat };

/// Parses a record of the file `name` as a prompt. Its columns keep the types that the file gives them.
PromptRow parse_prompt_record(const Record& record, const std::string& name, const RowOptions& options,
                              bool text_cells);

/// Whether a rendered prompt ends in `<think>`, so that the answer starts within the model's reasoning.
bool opens_reasoning(TokenSpan prompt, const Tokenizer& tokenizer);

/// A prompt row that holds `text` in the given form. `system` needs PromptForm::chat.
Row make_prompt(const std::string& text, PromptForm form, const std::optional<std::string>& system = {});

/// The prompt form of most of a run's rows. Private rows are not consulted.
PromptForm prompt_form(const DataConfig& stated, const Dataset& data, const Tokenizer& tokenizer);

/// Converts a conversation to the given form. Plain text can hold only one question.
Row in_form(const PromptRow& prompt, PromptForm form);

/// Reads a prompt from each non-blank line of a text file, or from each row of a source. `system` is the
/// default system message. `data` supplies only the names of the columns. `trained` has the names that the
/// model's run used, which hold for a row that has its prompt or its answers under them.
std::vector<PromptRow> read_prompts(const Source& source, PromptForm form,
                                    const std::optional<std::string>& system, const DataConfig& data,
                                    const DataConfig& trained = {});

}  // namespace prefopt
