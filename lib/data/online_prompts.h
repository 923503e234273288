#pragma once

#include "data/prompt_row.h"
#include "data/token_cache.h"

namespace prefopt {

/// A prompt that every round samples answers to.
struct OnlinePrompt {
  int64_t row;
  PromptRow stated;    ///< whole, as the judge sees it
  Tokens tokens;       ///< cut to `data.max_length`
  int64_t max_tokens;  ///< of an answer
};

/// Appends a source's prompts to `prompts`. Returns a stand-in for each, which points into it: an example
/// whose answers are as long as a round's could be, for the memory plan.
TokenisedSource load_prompts(const SourceFiles& source, const Tokenising& settings,
                             const OnlineConfig& online, const Encoder& encoder,
                             std::vector<OnlinePrompt>& prompts);

}  // namespace prefopt
