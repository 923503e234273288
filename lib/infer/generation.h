#pragma once

#include "infer/token_picker.h"
#include "model/decoder.h"
#include "text/tokenizer.h"

namespace prefopt {

struct Generation {
  Tokens tokens;     ///< the generated tokens, with any final stop token
  std::string text;  ///< the generated text, without the stop token
  bool has_stopped = false;
};

/// Continues prompts, one at a time, with a KV cache.
struct Generator {
  const Decoder& decoder;
  const Tokenizer& tokenizer;
  Tokens stop_tokens;
  int64_t max_tokens;
  Sampling sampling{};

  /// Continues `prompt`, which must not be empty. `on_text` gets the text as it comes, in whole characters.
  Generation operator()(TokenSpan prompt, uint64_t text_number = 0,
                        const std::function<void(std::string_view)>& on_text = {}) const;
};

}  // namespace prefopt
