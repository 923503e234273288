#pragma once

#include <functional>

#include "data/encode/source_encoder.h"
#include "data/rows/prompt_row.h"

namespace prefopt {

/// A prompt that the policy samples answers to.
struct OnlinePrompt {
  int64_t row;
  PromptRow stated;    ///< the whole row, as the judge sees it
  Tokens tokens;       ///< the prompt, cut to `data.max_length`
  int64_t max_tokens;  ///< the most tokens of an answer
  uint64_t conversation_key;
  uint64_t prompt_key;
  RowKeys keys{};
  double source_weight = 1;

  /// An example of this prompt, without answers yet.
  [[nodiscard]] Example as_example() const {
    return {.prompt = tokens,
            .answers = {},
            .row = row,
            .prompt_key = prompt_key,
            .reference_logps = {},
            .facts = stated.row.facts,
            .source_weight = source_weight};
  }
};

/// The prompts of one source.
struct EncodedPrompts {
  std::vector<OnlinePrompt> prompts;
  EncodingReport report;
  std::string token_digest;
};

/// Completes a prompt before it is tokenised, as with tools. An InputError makes the row a bad one.
using PreparePrompt = std::function<void(PromptRow&)>;

/// Reads and tokenises a source's prompts, and leaves room for answers of up to `max_tokens`. `prepare` may
/// be empty.
EncodedPrompts load_prompts(const SourceFiles& source, const EncodingSettings& settings, int64_t max_tokens,
                            const PreparePrompt& prepare, const Encoder& encoder);

}  // namespace prefopt
